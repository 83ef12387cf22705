package guest

import (
	"bytes"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/amberbox/amberbox/internal/wire"
)

const (
	// A caller that has shown no token gets this much time and memory. User
	// processes can reach the port too.
	helloTimeout = 10 * time.Second
	maxToken     = 256
	// acceptBackoff is the pause after running out of descriptors or memory.
	acceptBackoff = 50 * time.Millisecond
)

type server struct {
	tokenFile  string
	token      atomic.Pointer[[]byte]
	env        []string
	procs      *processes
	executions executions
}

// A call is a request in progress.
type call struct {
	wire.Request
	*wire.Conn
	socket net.Conn
	// watcher is reading on behalf of context.
	watcher sync.WaitGroup
}

func (s *server) serve(listener net.Listener) error {
	for {
		socket, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return err
		case err != nil:
			time.Sleep(acceptBackoff)
		default:
			go s.serveCalls(socket)
		}
	}
}

func (s *server) serveCalls(socket net.Conn) {
	defer socket.Close()
	c := &call{Conn: wire.NewConn(socket), socket: socket}
	err := s.authenticate(c)
	trusted := err == nil
	for err == nil {
		c = &call{Conn: c.Conn, socket: socket}
		if err = s.handle(c); err == nil {
			err = c.Flush()
			c.watcher.Wait()
		}
	}
	if errors.Is(err, wire.ErrBroken) {
		return
	}
	_ = c.SendJSON(wire.Error, failure(err))
	if c.Flush() == nil && trusted {
		c.awaitHangUp()
	}
}

// awaitHangUp discards what the host sends until it hangs up. To close first,
// with data unread, would reset the connection and could lose the reply.
func (c *call) awaitHangUp() { _, _ = io.Copy(io.Discard, c.socket) }

// context returns a context that ends when the host hangs up or begins its next
// call. This call can receive nothing afterwards.
func (c *call) context() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	c.watcher.Go(func() {
		c.Await()
		cancel()
	})
	return ctx
}

func (s *server) authenticate(c *call) error {
	_ = c.socket.SetReadDeadline(time.Now().Add(helloTimeout))
	hello, err := c.Next()
	if err != nil {
		return err
	}
	token, err := c.Payload(nil, hello, maxToken)
	switch {
	case err != nil:
		return err
	case hello.Kind != wire.Hello || !s.accepts(token):
		return errors.New("the guest refused the token")
	case hello.Offset != wire.Version:
		return fmt.Errorf("the guest speaks version %d of the protocol, not %d", wire.Version, hello.Offset)
	}
	return c.socket.SetReadDeadline(time.Time{})
}

// accepts checks a token. A restore changes it without notice, so a mismatch
// has the file read again.
func (s *server) accepts(token []byte) bool {
	matches := func(want *[]byte) bool {
		return want != nil && len(*want) > 0 && subtle.ConstantTimeCompare(*want, token) == 1
	}
	if matches(s.token.Load()) {
		return true
	}
	fresh, err := os.ReadFile(s.tokenFile)
	if err != nil {
		return false
	}
	fresh = bytes.TrimSpace(fresh)
	if last := s.token.Load(); last != nil && !bytes.Equal(*last, fresh) {
		renewTrust() // before the host's first call is answered
	}
	s.token.Store(&fresh)
	return matches(&fresh)
}

func (s *server) handle(c *call) error {
	if err := c.Receive(wire.MaxFrame, &c.Request); err != nil {
		return err
	}
	switch c.Op {
	case wire.OpPing:
		return c.SendEnd()
	case wire.OpKillLargest:
		return killLargest(c)
	case wire.OpExec:
		return s.exec(c)
	case wire.OpRehearse:
		return s.rehearse(c)
	case wire.OpExecutions:
		return s.listExecutions(c)
	case wire.OpProcesses:
		return s.listProcesses(c)
	case wire.OpAttach:
		return s.onExecution(c, (*execution).attach)
	case wire.OpStdin:
		return s.onExecution(c, (*execution).writeStdin)
	case wire.OpSignal:
		return s.onExecution(c, (*execution).signal)
	case wire.OpResize:
		return s.onExecution(c, (*execution).resize)
	case wire.OpType:
		return s.onExecution(c, (*execution).typeKeys)
	case wire.OpConnect:
		return connect(c)
	case wire.OpWatch:
		return onPath(c, fileCall.watch)
	case wire.OpStat:
		return onPath(c, fileCall.stat)
	case wire.OpInspect:
		return onPath(c, fileCall.inspect)
	case wire.OpMakeDir:
		return onPath(c, fileCall.makeDir)
	case wire.OpMove:
		return onPath(c, fileCall.move)
	case wire.OpList:
		return onPath(c, fileCall.list)
	case wire.OpRead:
		return onPath(c, fileCall.read)
	case wire.OpPack:
		return onPath(c, fileCall.pack)
	case wire.OpWrite:
		return onPath(c, fileCall.write)
	case wire.OpUnpack:
		return onPath(c, fileCall.unpack)
	case wire.OpRemove:
		return onPath(c, fileCall.remove)
	}
	return fmt.Errorf("this sandbox's guest is too old for the call %q", c.Op)
}
