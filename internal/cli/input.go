package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"golang.org/x/term"

	"github.com/amberbox/amberbox/internal/text"
)

// readTextFile reads a file, or stdin if the path is "-".
func (s *session) readTextFile(path string) (string, error) {
	if path == "-" {
		return text.Read(s.stdin)
	}
	return text.ReadFile(path)
}

// readSecret reads stdin without its last line end. On a terminal it asks, and does not echo.
func (s *session) readSecret(what string) (secret string, err error) {
	if file, ok := s.stdin.(*os.File); ok && isTerminal(file) {
		fmt.Fprintf(s.stderr, "Enter the %s: ", what)
		secret, err = readHidden(int(file.Fd()))
		fmt.Fprintln(s.stderr)
	} else {
		secret, err = text.Read(s.stdin)
	}
	if err != nil {
		return "", fmt.Errorf("read the %s: %w", what, err)
	}
	if secret = strings.TrimRight(secret, "\r\n"); secret == "" {
		return "", fmt.Errorf("the %s is empty; pipe it to stdin", what)
	}
	return secret, nil
}

// readHidden reads a line from a terminal, and turns its echo back on even after Ctrl-C.
func readHidden(fd int) (string, error) {
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	defer signal.Stop(interrupted)
	var line []byte
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return string(line), err
	case sig := <-interrupted:
		return "", errors.Join(signalExit(sig), term.Restore(fd, state))
	}
}
