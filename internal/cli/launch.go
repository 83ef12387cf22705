package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/client"
)

const (
	launchName = "launch-server"

	// rivalGrace is how long another server, to which ours may have lost the
	// data folder's lock, gets to start listening.
	rivalGrace = 3 * time.Second
	// causeBytes and causeLines bound the end of the log that is shown when the server exits.
	causeBytes = 16 << 10
	causeLines = 15
)

// launchCommand is the part of a self-start that needs root. It starts the
// service or a detached server, and ends once a server is ready.
func launchCommand() *cobra.Command {
	return offline(&cobra.Command{Use: launchName + " DIR ADDR", Hidden: true, Args: takes(2, 2)}, func(s *session, args []string) error {
		local := localServer{dir: args[0], listen: args[1]}
		if err := s.use(client.Config{URL: local.url()}); err != nil {
			return err
		}
		if local.isService() {
			return s.startService()
		}
		if err := os.MkdirAll(local.dir, 0o700); err != nil {
			return err
		}
		log, err := os.OpenFile(local.logFile(), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		defer log.Close()
		logStart, err := log.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		server := exec.Command(self, "serve", "--data-dir", local.dir, "--listen", local.listen)
		server.Dir, server.Stdout, server.Stderr, server.SysProcAttr = "/", log, log, detached()
		if err := server.Start(); err != nil {
			return err
		}
		var gone atomic.Bool
		go func() {
			_ = server.Wait() // The log has the cause.
			time.Sleep(rivalGrace)
			gone.Store(true)
		}()
		if _, err := s.awaitHealth(func() bool { return !gone.Load() }); err == nil || !gone.Load() {
			return err
		}
		return errors.New("the server exited. " + logEnd(log, logStart))
	})
}

// logEnd quotes the last lines that the log has gained since start.
func logEnd(log *os.File, start int64) string {
	end, _ := log.Seek(0, io.SeekEnd)
	start = max(start, end-causeBytes)
	text, _ := io.ReadAll(io.NewSectionReader(log, start, end-start))
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return fmt.Sprintf("The end of %s:\n  %s", log.Name(), strings.Join(lines[max(0, len(lines)-causeLines):], "\n  "))
}
