package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/amberbox/amberbox/client"
)

const dataDir = "data"

// Server is an amberbox process with a data folder and port of its own.
type Server struct {
	// Client has the admin key, once the server has started.
	*client.Client
	Key     string
	DataDir string
	Listen  string
	LogFile string

	// Program, Flags and Env apply from the next Start.
	Program string
	Flags   []string
	Env     []string

	hasSpares bool
	cmd       *exec.Cmd
	exited    <-chan struct{}
}

// NewServer prepares a server with the base image of "make test" and further flags.
func NewServer(flags ...string) (*Server, error) {
	dir, err := os.MkdirTemp(Scratch(), "server-")
	if err != nil {
		return nil, err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &Server{
		DataDir: filepath.Join(dir, dataDir), LogFile: filepath.Join(dir, "log"), Listen: free.Addr().String(), Flags: flags,
		Program: filepath.Join(Root(), "bin", cmp.Or(os.Getenv("AMBERBOX_TEST_SERVER"), "amberbox")),
	}, free.Close()
}

// Args returns the flags that the server starts with.
// On the first call it also gives the data folder any spare images.
func (s *Server) Args() []string {
	s.takeImages()
	return append([]string{"--data-dir", s.DataDir, "--listen", s.Listen, "--base-image", BaseImage(), "--runtime-dir", RuntimeDir()}, s.Flags...)
}

// Start runs the server and waits until it is ready.
func (s *Server) Start() error {
	if err := s.Launch((*exec.Cmd).Start, append([]string{"serve"}, s.Args()...)...); err != nil {
		return err
	}
	return s.Await(s.exited)
}

// Launch has start run the program with args, and does not wait.
func (s *Server) Launch(start func(*exec.Cmd) error, args ...string) error {
	log, err := os.OpenFile(s.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.Program, args...)
	cmd.Env = append(append(os.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0"), s.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	exited, err := Spawn(cmd, start)
	if err != nil {
		return fmt.Errorf("%w; run 'make build' first", err)
	}
	s.cmd, s.exited = cmd, exited
	return nil
}

// Await waits until the server is ready or has exited, and connects the client.
func (s *Server) Await(exited <-chan struct{}) (err error) {
	url := "http://" + s.Listen
	probe, err := client.New(client.Config{URL: url}, client.WithRetryFor(0))
	if err != nil {
		return err
	}
	if err := s.AwaitHealth(probe, exited); err != nil {
		return err
	}
	if err := s.awaitSparesGone(); err != nil {
		return err
	}
	key, err := os.ReadFile(filepath.Join(s.DataDir, "admin.key"))
	if fresh := strings.TrimSpace(string(key)); err == nil && fresh != s.Key {
		s.Key = fresh
		s.Client, err = client.New(client.Config{URL: url, APIKey: s.Key})
	}
	return err
}

// AwaitHealth waits until probe finds the server ready, or the server has exited.
func (s *Server) AwaitHealth(probe *client.Client, exited <-chan struct{}) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	for probe.Health(ctx) != nil {
		select {
		case <-exited:
			return fmt.Errorf("the server exited:\n%s", s.LogEnd())
		case <-ctx.Done():
			return fmt.Errorf("the server is not ready:\n%s", s.LogEnd())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// PID returns the server's process id.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Exited is closed when the server's process has ended.
func (s *Server) Exited() <-chan struct{} { return s.exited }

// Stop ends the server as an operator would.
func (s *Server) Stop() { s.signal(syscall.SIGTERM) }

// Kill ends the server with no warning.
func (s *Server) Kill() { s.signal(syscall.SIGKILL) }

func (s *Server) signal(sig syscall.Signal) {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(sig) // it may have ended already
		<-s.exited
	}
}

// Log returns all that the server has logged.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.LogFile)
	return string(log)
}

// LogEnd returns the last of Log.
func (s *Server) LogEnd() string {
	log := s.Log()
	return log[max(0, len(log)-4<<10):]
}

// Close stops the server and purges its data. It fails if the server found a
// data race or panicked.
func (s *Server) Close() error {
	s.Stop()
	var crash error
	if log := s.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\npanic: ") || strings.Contains(log, "panic serving") {
		crash = fmt.Errorf("the server crashed:\n%s", log[max(0, len(log)-16<<10):])
	}
	if _, err := os.Stat(s.DataDir); err != nil {
		return crash
	}
	s.leaveImages()
	return errors.Join(crash, command("purge", "--yes", "--data-dir", s.DataDir))
}

// spareImages is where closed servers leave their unpacked images, which saves
// the next one seconds. It removes all but its own base.
func spareImages(name string) string { return filepath.Join(Scratch(), "spare-images-"+name) }

func (s *Server) leaveImages() {
	_ = os.Rename(filepath.Join(s.DataDir, "images"), spareImages(filepath.Base(filepath.Dir(s.DataDir)))) // else purge removes them
}

// LinkImages gives a server that has never started the images that another has unpacked.
func (s *Server) LinkImages(from *Server) error {
	if err := s.makeDataDir(); err != nil {
		return err
	}
	return exec.Command("cp", "--archive", "--link", filepath.Join(from.DataDir, "images"), s.DataDir).Run()
}

func (s *Server) makeDataDir() error {
	if err := os.Mkdir(s.DataDir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.DataDir, "amberbox.lock"), nil, 0o600)
}

func (s *Server) takeImages() {
	spares, _ := filepath.Glob(spareImages("*"))
	if len(spares) > 0 && s.makeDataDir() == nil {
		s.hasSpares = os.Rename(spares[0], filepath.Join(s.DataDir, "images")) == nil // else the server unpacks its own
	}
}

// awaitSparesGone waits until only base is left, so that a test sees no image vanish.
func (s *Server) awaitSparesGone() error {
	for deadline := time.Now().Add(time.Minute); s.hasSpares; time.Sleep(10 * time.Millisecond) {
		images, _ := filepath.Glob(filepath.Join(s.DataDir, "images", "*", "*"))
		if s.hasSpares = len(images) > 1; s.hasSpares && time.Now().After(deadline) {
			return fmt.Errorf("the server keeps images that nothing names: %v", images)
		}
	}
	return nil
}
