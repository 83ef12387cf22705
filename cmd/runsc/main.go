// Command runsc is gVisor's runtime, at the version that go.mod pins, with one
// more mode: "runsc pilot" is package pilot.
package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"gvisor.dev/gvisor/runsc/cli/maincli"

	"github.com/amberbox/amberbox/internal/pilot"
)

var isPilot = len(os.Args) > 1 && os.Args[1] == "pilot"

func init() {
	if isPilot {
		runtime.LockOSThread() // as pilot.Main requires
	}
}

func main() {
	if isPilot {
		pilot.Main(os.Args[2:])
		return
	}
	if os.Args[0] == "runsc-gofer" { // It lives as long as its sandbox, and does little once it has started.
		runtime.GOMAXPROCS(1)
		time.AfterFunc(time.Second, debug.FreeOSMemory)
	}
	maincli.Main()
}
