package machine

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// These mark failures that would come again. Any other may be the host's, and pass.
var (
	ErrUnrestorable = errors.New("the checkpoint cannot be restored")
	ErrDead         = errors.New("the machine runs no guest")
)

// hostFaults are what a host that is short of something or unwell answers.
var hostFaults = []unix.Errno{unix.ENOSPC, unix.EDQUOT, unix.ENOMEM, unix.EMFILE, unix.ENFILE, unix.EAGAIN, unix.EIO}

// blame marks err, unless it may be the host's fault. It goes by the text,
// which is all that comes from gVisor.
func blame(mark, err error) error {
	if err == nil || slices.ContainsFunc(hostFaults, func(fault unix.Errno) bool { return strings.Contains(err.Error(), fault.Error()) }) {
		return err
	}
	return fmt.Errorf("%w: %w", mark, err)
}

// pilotDied reports whether err is that of a line whose pilot left without a word.
func pilotDied(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET)
}
