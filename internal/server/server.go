// Package server puts Amberbox's parts together from a configuration, and
// looks after its data folder.
package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/amberbox/amberbox/internal/control"
)

// Options are what a program that embeds the server may replace.
type Options struct {
	Log   io.Writer
	Clock clockwork.Clock
	// WrapNode, if set, comes between the control plane and the node.
	WrapNode func(control.Node) control.Node
}

const (
	// drainTime is how long requests get to end by themselves at shutdown. Then
	// streams are cut, and clients reattach to the next server.
	drainTime = 2 * time.Second
	// stopTime is how much longer captures and starts get.
	stopTime = time.Minute
)

// Run serves until ctx ends, as a single host or as a cluster's replica. Sandboxes outlive it.
func Run(ctx context.Context, c Config, opts Options) error {
	p, err := newParts(c, opts)
	if err != nil {
		return err
	}
	defer p.close()
	if c.inCluster() {
		return p.runReplica(ctx)
	}
	if err := p.claimHost(); err != nil {
		return err
	}
	if exists(p.path(nodeFile)) {
		return fmt.Errorf("%s is a cluster node's data folder; run 'amberbox node' on it", p.DataDir)
	}
	listener, err := p.listen(p.log)
	if err != nil {
		return err
	}
	return p.serve(ctx, listener, p.front, func(ctx context.Context) error {
		_, err := p.open(ctx)
		return err
	}, nil)
}

// serve answers requests from before open until after leave, which may be nil.
func (p *parts) serve(ctx context.Context, listener net.Listener, h http.Handler, open func(context.Context) error, leave func()) error {
	requests, cutRequests := context.WithCancel(context.Background())
	defer cutRequests()
	web := &http.Server{
		Handler:           h,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	defer web.Close()
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()

	if err := open(ctx); err != nil {
		return unlessStopped(ctx, err)
	}
	p.log.Info("serving", "address", listener.Addr().String(), "tls", p.TLSCert != "" || p.member != nil,
		"admin_key_file", filepath.Join(cmp.Or(p.ClusterDir, p.DataDir), AdminKeyFile))
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	if leave != nil {
		leave()
	}
	p.log.Info("stopping; this host's sandboxes run on, with no network until the next start")
	defer time.AfterFunc(drainTime, cutRequests).Stop()
	stopping, cancel := context.WithTimeout(context.Background(), drainTime+stopTime)
	defer cancel()
	return web.Shutdown(stopping)
}

// unlessStopped drops the error of a start that was told to stop.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (c *Config) logger(w io.Writer) (*slog.Logger, error) {
	opts := &slog.HandlerOptions{Level: c.LogLevel}
	switch strings.ToLower(c.LogFormat) {
	case "text":
		return slog.New(slog.NewTextHandler(w, opts)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, opts)), nil
	}
	return nil, fmt.Errorf("log-format is %q; choose text or json", c.LogFormat)
}
