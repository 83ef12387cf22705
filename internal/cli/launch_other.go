//go:build !linux

package cli

import "syscall"

// detached has nothing to set where no server runs.
func detached() *syscall.SysProcAttr { return nil }
