package guest

import (
	"slices"
	"sync"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

// maxKeptOutput is how much output the ended executions may hold together.
const maxKeptOutput = 32 << 20

// executions are those that run and those that ended most recently.
type executions struct {
	mu sync.Mutex
	// all are in the order of their start, and ended in the order of their end.
	all, ended []*execution
	// running includes those that are still starting.
	running    int
	keptOutput int
}

// run calls start if there is room for another execution, and then keeps e.
func (es *executions) run(e *execution, start func() error) error {
	if err := es.admit(); err != nil {
		return err
	}
	err := start()
	es.mu.Lock()
	defer es.mu.Unlock()
	if err != nil {
		es.running--
		return err
	}
	es.all = append(es.all, e)
	go func() {
		<-e.done
		es.retire(e)
	}()
	return nil
}

func (es *executions) admit() error {
	es.mu.Lock()
	defer es.mu.Unlock()
	if es.running >= wire.MaxRunning {
		return refuse(apiv1.ErrLimitExceeded, "the sandbox already runs %d commands; end some and try again", wire.MaxRunning)
	}
	es.running++
	return nil
}

// retire counts e among the ended, and forgets the oldest of them to make room.
func (es *executions) retire(e *execution) {
	es.mu.Lock()
	defer es.mu.Unlock()
	es.running--
	es.ended = append(es.ended, e)
	es.keptOutput += e.output.size()
	for len(es.ended) > wire.MaxFinished || es.keptOutput > maxKeptOutput {
		oldest := es.ended[0]
		es.ended = slices.Delete(es.ended, 0, 1)
		es.all = slices.DeleteFunc(es.all, func(e *execution) bool { return e == oldest })
		es.keptOutput -= oldest.output.size()
	}
}

func (es *executions) newestFirst() []*execution {
	es.mu.Lock()
	defer es.mu.Unlock()
	list := slices.Clone(es.all)
	slices.Reverse(list)
	return list
}

func (s *server) exec(c *call) error {
	finishDisk()
	e, prog, err := s.newExecution(c)
	if err != nil {
		return err
	}
	return e.watch(c, func() error {
		return s.executions.run(e, func() error { return e.start(s.procs, prog, c.Command) })
	})
}

// rehearse takes a command's whole way but for running it, and keeps no record.
// What is slow only the first time is then done: an address space, the guest's
// own pages, and the lookups of the user and the program.
func (s *server) rehearse(c *call) error {
	e, prog, err := s.newExecution(c)
	if err != nil {
		return err
	}
	prog.halted = true
	return e.watch(c, func() error { return e.start(s.procs, prog, c.Command) })
}

func (s *server) newExecution(c *call) (*execution, *program, error) {
	prog, err := resolveCommand(c.Command, c.User, s.env)
	if err != nil {
		return nil, nil, err
	}
	return &execution{
		id: c.Execution, command: wire.Describe(c.Command.Script, c.Command.Argv), created: time.Now(),
		output: newOutput(), done: make(chan struct{}), terminal: prog.terminal, origin: originOf(prog, c.Command),
		dialogue: prog.terminal || c.Command.OpenStdin,
	}, prog, nil
}

func (s *server) listExecutions(c *call) error {
	for _, e := range s.executions.newestFirst() {
		if err := c.SendJSON(wire.Message, e.describe()); err != nil {
			return err
		}
	}
	return c.SendEnd()
}

// onExecution has the execution that a call names serve it.
func (s *server) onExecution(c *call, serve func(*execution, *call) error) error {
	for _, e := range s.executions.newestFirst() {
		if e.id == c.Execution {
			return serve(e, c)
		}
	}
	return refuse(apiv1.ErrNotFound, "no execution %.64q; a sandbox remembers only its latest, and none from before a boot", c.Execution)
}
