//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug multipathtcp=0

// Command amberbox-guest is PID 1 in each sandbox. The server starts it.
package main

import (
	"flag"
	"log"

	"github.com/amberbox/amberbox/internal/guest"
)

func main() {
	maxProcesses := flag.Int("max-processes", 4096, "how many processes and threads the user may have")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("amberbox-guest: ")
	log.Fatal(guest.Run(*maxProcesses))
}
