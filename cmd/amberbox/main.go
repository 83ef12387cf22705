// Amberbox runs untrusted code in isolated Linux sandboxes. This one binary is
// both the server and its command-line client.
package main

import (
	"os"

	"github.com/amberbox/amberbox/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
