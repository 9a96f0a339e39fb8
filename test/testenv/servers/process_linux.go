package servers

import (
	"os"
	"syscall"
)

// newSysProcAttr returns attributes that kill a server when its parent exits, even by SIGKILL, and
// that isolate it from the signals of the parent's terminal.
func newSysProcAttr(runAsNobody bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if runAsNobody && os.Geteuid() == 0 {
		attr.Credential = &syscall.Credential{Uid: nobodyID, Gid: nobodyID}
	}
	return attr
}
