// Package faults injects faults into real processes and servers, and checks that no acknowledged
// reading is lost, duplicated or delayed. docs/testing.md explains how to run it.
package faults
