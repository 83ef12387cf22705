// Package server puts Amberbox's parts together from a configuration, and
// looks after its data folder.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/preview"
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

// Run serves until ctx ends. Sandboxes outlive it.
func Run(ctx context.Context, c Config, opts Options) error {
	log, err := c.logger(opts.Log)
	if err != nil {
		return err
	}
	if err := errors.Join(c.Plans.check(c.Sizes), checkHost(c)); err != nil {
		return err
	}
	previews, err := preview.NewDomain(c.PreviewDomain, c.PublicURL)
	if err != nil {
		return err
	}
	lock, err := c.claimDataDir()
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, err := c.listen(log)
	if err != nil {
		return err
	}

	requests, cutRequests := context.WithCancel(context.Background())
	defer cutRequests()
	front := newFront(previews)
	web := &http.Server{
		Handler:           front,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	defer web.Close()
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()

	p := &parts{Config: c, opts: opts, log: log, front: front}
	defer p.close()
	if err := p.open(ctx); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	log.Info("serving", "address", listener.Addr().String(), "tls", c.TLSCert != "", "admin_key_file", c.path(AdminKeyFile))
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	log.Info("stopping; sandboxes run on, with no network until the next start")
	defer time.AfterFunc(drainTime, cutRequests).Stop()
	stopping, cancel := context.WithTimeout(context.Background(), drainTime+stopTime)
	defer cancel()
	return web.Shutdown(stopping)
}

func (c *Config) logger(w io.Writer) (*slog.Logger, error) {
	opts := &slog.HandlerOptions{Level: c.LogLevel}
	switch c.LogFormat {
	case "text":
		return slog.New(slog.NewTextHandler(w, opts)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, opts)), nil
	}
	return nil, fmt.Errorf("log-format is %q; choose text or json", c.LogFormat)
}
