// Command gvisor-proc-umounter unmounts a folder once a byte arrives on
// descriptor 3. gVisor's processes start it before they drop their privileges,
// to lose /proc afterwards.
package main

import (
	"os"
	"syscall"
)

const signalFD = 3

func main() {
	if len(os.Args) != 2 {
		println("usage: gvisor-proc-umounter FOLDER")
		os.Exit(2)
	}
	_, err := os.NewFile(signalFD, "signal").Read(make([]byte, 1))
	if err == nil {
		err = syscall.Unmount(os.Args[1], syscall.MNT_DETACH)
	}
	if err != nil {
		println("gvisor-proc-umounter:", err.Error())
		os.Exit(1)
	}
}
