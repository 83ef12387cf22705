// Package services runs the PostgreSQL, object store and Kubernetes API that a
// cluster needs, from the programs that "make test-services" installs. Its
// callers run under testbed.Isolate.
package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/amberbox/amberbox/internal/testbed"
)

// Options says where a service listens.
type Options struct {
	// Listen is HOST:PORT. The default is loopback; port 0 stands for a free one.
	Listen string
}

// Service is a process with a folder of its own. It ends with the program that started it.
type Service struct {
	URL string
	// Env has the variables that a client needs besides the URL.
	Env []string

	dir   string
	args  []string
	env   []string
	user  *syscall.Credential
	quit  syscall.Signal // ends it at once, with its children
	ready func(context.Context) error

	cmd    *exec.Cmd
	exited <-chan struct{}
}

// programs mounts the installation where an unprivileged user can reach it, which a checkout need not be.
var programs = sync.OnceValues(func() (string, error) {
	if testbed.Scratch() == "" {
		return "", errors.New("call testbed.Isolate before starting a service")
	}
	dir := filepath.Join(testbed.Scratch(), "services")
	if err := errors.Join(os.Chmod(testbed.Scratch(), 0o711), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	if err := syscall.Mount(filepath.Join(testbed.Root(), ".cache", "services"), dir, "", syscall.MS_BIND, ""); err != nil {
		return "", fmt.Errorf("mount .cache/services: %w; run 'make test-services' first", err)
	}
	return filepath.Join(dir, "bin"), nil
})

// Program returns the path of one of the installed programs.
func Program(name string) (string, error) {
	bin, err := programs()
	return filepath.Join(bin, name), err
}

func newService(program string) (*Service, error) {
	path, err := Program(program)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(testbed.Scratch(), program+"-")
	return &Service{dir: dir, args: []string{path}, quit: syscall.SIGKILL}, err
}

func (s *Service) command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = s.dir, append([]string{"HOME=" + s.dir, "TMPDIR=" + s.dir, "PATH=/usr/bin:/bin"}, s.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.user, Pdeathsig: s.quit}
	return cmd
}

// Start runs a stopped service again, with the same address and data, and waits until it is ready.
func (s *Service) Start() error {
	if s.cmd != nil {
		return nil
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(s.args...)
	cmd.Stdout, cmd.Stderr = log, log
	exited, err := testbed.Spawn(cmd, (*exec.Cmd).Start)
	if err != nil {
		return err
	}
	s.cmd, s.exited = cmd, exited
	if err := s.await(); err != nil {
		s.Stop()
		log, _ := os.ReadFile(log.Name())
		return fmt.Errorf("start %s: %w\n%s", filepath.Base(s.dir), err, log[max(0, len(log)-4<<10):])
	}
	return nil
}

func (s *Service) await() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for {
		err := s.ready(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		select {
		case <-s.exited:
			return errors.New("it exited")
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// Stop ends the service as a crash would.
func (s *Service) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(s.quit) // it may have ended already
		<-s.exited
		s.cmd = nil
	}
}

// Close stops the service and removes its data.
func (s *Service) Close() error {
	s.Stop()
	return os.RemoveAll(s.dir)
}

// freePorts returns n ports that are free on every address. They lie below those that the kernel
// gives to connections, so that they stay free while a service is stopped.
func freePorts(n int) ([]string, error) {
	var ports []string
	for len(ports) < n {
		port := firstPort + portsTried.Add(1)
		if port > lastPort {
			return nil, errors.New("no port is free")
		}
		if l, err := net.Listen("tcp", fmt.Sprintf(":%d", port)); err == nil {
			l.Close()
			ports = append(ports, fmt.Sprint(port))
		}
	}
	return ports, nil
}

const firstPort, lastPort = 21000, 32000

var portsTried atomic.Int32

func (o Options) address() (host, port string, err error) {
	host, port, err = net.SplitHostPort(cmp.Or(o.Listen, "127.0.0.1:0"))
	if err != nil || port != "0" {
		return host, port, err
	}
	ports, err := freePorts(1)
	if err != nil {
		return "", "", err
	}
	return host, ports[0], nil
}

func request(ctx context.Context, via http.RoundTripper, method, url, body string) error {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Close = true
	res, err := via.RoundTrip(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, url, res.Status)
	}
	return nil
}
