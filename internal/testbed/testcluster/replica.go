package testcluster

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"

	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

const nobody = 65534

// Replica is "amberbox serve", run by an unprivileged user.
type Replica struct{ *testbed.Server }

// AddReplica prepares a replica.
func (c *Cluster) AddReplica(flags ...string) (*Replica, error) {
	s, err := testbed.NewServer(flags...)
	if err != nil {
		return nil, err
	}
	r := &Replica{s}
	c.Replicas = append(c.Replicas, r)
	return r, c.enlist(s, "http://"+s.Listen)
}

// Start runs the replica and waits until it is ready.
func (r *Replica) Start() error {
	program, err := os.Open(r.Program)
	if err != nil {
		return err
	}
	defer program.Close()
	err = r.Launch(func(cmd *exec.Cmd) error {
		// The checkout may be closed to that user.
		cmd.Path, cmd.ExtraFiles, cmd.Dir = "/proc/self/fd/3", []*os.File{program}, "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, Pdeathsig: syscall.SIGKILL}
		return cmd.Start()
	}, append([]string{"serve", "--listen", r.Listen}, r.Flags...)...)
	if err != nil {
		return err
	}
	return r.AwaitHealth(r.Client, r.Exited())
}

// Balancer returns a proxy that gives each request to the next replica that is up. It has no process to stop.
func (c *Cluster) Balancer() (*testbed.Server, error) {
	var turn atomic.Uint32
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "replicas", r.In.URL.RawQuery
		},
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			first := int(turn.Add(1))
			for i := range c.Replicas {
				if conn, err = new(net.Dialer).DialContext(ctx, "tcp", c.Replicas[(first+i)%len(c.Replicas)].Listen); err == nil {
					break
				}
			}
			return conn, err
		}},
		FlushInterval: -1,
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:      log.New(io.Discard, "", 0),
	}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 always can
		proxy.ServeHTTP(w, r)
	}))
	c.undo = append(c.undo, web.Config.Close)
	api, err := client.New(client.Config{URL: web.URL, APIKey: c.Key})
	return &testbed.Server{Client: api, Key: c.Key, Listen: web.Listener.Addr().String()}, err
}
