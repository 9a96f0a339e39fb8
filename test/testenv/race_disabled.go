//go:build !race

package testenv

const isRaceDetectorEnabled = false
