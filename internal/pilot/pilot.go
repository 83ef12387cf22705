// Package pilot does what several runsc calls would, in one process that has
// started up before anybody waits for its later steps.
//
// Its arguments are runsc's flags, and a task. It takes the task's first step at
// once, and each later one on an order: a JSON string on descriptor 3. It answers
// each step there with a JSON string, which is empty or the error. It exits after
// the last step or an error, or when the descriptor closes.
//
//	start SENTRY BUNDLE CONTAINER BUNDLE
//
// creates the sentry. The first order prepares its kernel, from the checkpoint
// folder that it names or afresh if it is empty. The second runs the container.
// Between the two, the order "hold" takes a restore as far as it can go without
// running anything.
//
//	capture CONTAINER FOLDER
//
// pauses the sandbox and writes a checkpoint. An order lets it go on; without
// one it stays paused.
//
// Snapshots pin their runtime, so later servers must go on speaking this.
package pilot

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/runsc/config"
)

const ordersFD = 3

type step func(order string) error

// errAgain is a step's success, after which it takes another order.
var errAgain = errors.New("again")

// background is work that a pilot finishes after its last answer.
var background sync.WaitGroup

// Main runs a pilot. Call it on the process's first thread.
func Main(args []string) {
	unix.CloseOnExec(ordersFD)
	log.SetLevel(log.Warning)
	line := os.NewFile(ordersFD, "orders")
	orders, answers := json.NewDecoder(line), json.NewEncoder(line)
	steps, err := parse(args)
	for i := 0; err == nil && i < len(steps); i++ {
		var order string
		if i > 0 && orders.Decode(&order) != nil {
			return
		}
		if err = steps[i](order); errors.Is(err, errAgain) {
			i, err = i-1, nil
		}
		if err == nil {
			err = answers.Encode("")
		}
	}
	if err != nil {
		_ = answers.Encode(err.Error()) // the server may be gone
		return
	}
	background.Wait()
}

func parse(args []string) ([]step, error) {
	flags := flag.NewFlagSet("pilot", flag.ContinueOnError)
	config.RegisterFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	conf, err := config.NewFromFlags(flags)
	switch task := flags.Args(); {
	case len(task) == 5 && task[0] == "start":
		s := &starter{conf: conf, sentryName: task[1], sentryBundle: task[2], containerName: task[3], containerBundle: task[4]}
		return []step{s.create, s.prepare, s.run}, err
	case len(task) == 3 && task[0] == "capture":
		c := &capturer{conf: conf, name: task[1], folder: task[2]}
		return []step{c.freeze, c.thaw}, err
	}
	return nil, errors.New("usage: runsc pilot [FLAGS] {start SENTRY BUNDLE CONTAINER BUNDLE | capture CONTAINER FOLDER}")
}
