//go:build !linux

package servers

import "syscall"

func newSysProcAttr(bool) *syscall.SysProcAttr { return nil }
