package cli

import (
	"context"
	"fmt"
	"iter"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tunnel"
)

func portCommand() *cobra.Command {
	expose := &cobra.Command{
		Use:   "expose SANDBOX PORT...",
		Short: "Print a port's URL, which admits whoever has it",
		Example: `  amberbox exec -d dev -- python3 -m http.server 8000
  curl "$(amberbox port expose dev 8000)"`,
	}
	remove := &cobra.Command{Use: "rm SANDBOX PORT...", Aliases: []string{"remove", "delete"}, Short: "End a port's URL and its connections"}
	list := &cobra.Command{Use: "ls SANDBOX", Short: "List the ports that have a URL", Args: takes(1, 1), ValidArgsFunction: firstArg(completeSandbox)}
	ports := table[apiv1.Port]{
		header: []string{"PORT", "URL", "CREATED"},
		row: func(p apiv1.Port) []string {
			return []string{strconv.Itoa(p.Port), orBlank(p.URL), relative(&p.CreatedAt, blank)}
		},
	}
	return parent("port", "Give the web servers in a sandbox URLs",
		eachPort(expose, func(s *session, sandboxID string, port int) error {
			exposed, err := s.api.ExposePort(s.ctx, sandboxID, port)
			if err != nil {
				return err
			}
			return s.result(exposed, orBlank(exposed.URL))
		}),
		listing(list, ports, func(s *session, args []string) iter.Seq2[apiv1.Port, error] {
			box, err := s.sandbox(args[0])
			if err != nil {
				return failedList[apiv1.Port](err)
			}
			return s.api.Ports(s.ctx, box.ID)
		}),
		eachPort(remove, func(s *session, sandboxID string, port int) error {
			if err := s.api.DeletePort(s.ctx, sandboxID, port); err != nil {
				return err
			}
			return s.result(map[string]any{"port": port, "deleted": true}, strconv.Itoa(port))
		}))
}

// eachPort makes cmd take a sandbox and ports, and call do for each port.
func eachPort(cmd *cobra.Command, do func(s *session, sandboxID string, port int) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = takes(2, many), firstArg(completeSandbox)
	return online(cmd, func(s *session, args []string) error {
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		return each(args[1:], func(arg string) error {
			port, err := strconv.ParseUint(arg, 10, 16)
			if err != nil || port == 0 {
				return fmt.Errorf("%q is not a port from 1 to 65535", arg)
			}
			return do(s, box.ID, int(port))
		})
	})
}

// A forward leads from a port of this host's loopback to one in a sandbox.
type forward struct{ local, remote int }

func parseForward(arg string) (forward, error) {
	from, to, isPair := strings.Cut(arg, ":")
	if !isPair {
		to = from
	}
	local, localErr := strconv.ParseUint(from, 10, 16)
	remote, remoteErr := strconv.ParseUint(to, 10, 16)
	if localErr != nil && from != "" || remoteErr != nil || remote == 0 {
		return forward{}, fmt.Errorf("%q is not [LOCAL:]REMOTE with ports up to 65535, such as 5432 or 15432:5432", arg)
	}
	return forward{int(local), int(remote)}, nil
}

func portForwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "port-forward SANDBOX [LOCAL:]REMOTE...",
		Short: "Forward TCP ports from 127.0.0.1 into a sandbox",
		Long: `Forward TCP ports from 127.0.0.1 into a sandbox, until interrupted.

It prints each local address once it listens. A LOCAL of 0 picks a free port. A
connection wakes the sandbox, and keeps it awake only while bytes flow.`,
		Example: `  amberbox port-forward dev 5432
  amberbox port-forward dev 18080:8080 0:6379`,
		Args: takes(2, many), ValidArgsFunction: firstArg(completeSandbox),
	}
	return online(cmd, func(s *session, args []string) error {
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		signals, release := catchSignals()
		defer release()
		var serving sync.WaitGroup
		defer serving.Wait()
		ctx, stop := context.WithCancelCause(s.ctx)
		defer stop(nil)
		for _, arg := range args[1:] {
			f, err := parseForward(arg)
			if err != nil {
				return err
			}
			listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: f.local})
			if err != nil {
				return fmt.Errorf("%w; name another local port, as in 0:%d", err, f.remote)
			}
			context.AfterFunc(ctx, func() { listener.Close() })
			address := listener.Addr().String()
			if err := s.result(map[string]any{"address": address, "port": f.remote}, fmt.Sprintf("%s -> %d", address, f.remote)); err != nil {
				return err
			}
			serving.Go(func() { stop(s.serveForward(ctx, listener, box.ID, f.remote)) })
		}
		_, err = await(func() (any, error) {
			serving.Wait()
			return nil, context.Cause(ctx)
		}, signals, func(sig os.Signal) { stop(signalExit(sig)) })
		return err
	})
}

// serveForward joins each connection to the port. One that fails is reset, so
// that its client cannot take a cut for a clean end.
func (s *session) serveForward(ctx context.Context, listener *net.TCPListener, sandboxID string, port int) error {
	for {
		local, err := listener.AcceptTCP()
		if err != nil {
			return err
		}
		_ = local.SetLinger(0)
		go func() {
			defer local.Close()
			remote, err := s.api.Dial(ctx, sandboxID, port)
			if err != nil {
				s.notef("amberbox: %v", s.explain(err))
				return
			}
			defer remote.Close()
			if tunnel.Splice(local, remote) == nil {
				_ = local.SetLinger(-1)
			}
		}()
	}
}
