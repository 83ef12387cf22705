package machine

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/wire"
)

// runtimeFiles are the programs that run a sandbox, by their path in a runtime folder.
var runtimeFiles = []string{
	"runsc",
	wire.GuestFile,
	"gvisor-bin/gvisor_sentry",
	"gvisor-bin/gvisor-sentry-prewarmer",
	"gvisor-bin/gvisor-proc-umounter",
}

// CheckRuntime reports the programs that the runtime folder dir lacks.
func CheckRuntime(dir string) error {
	var errs []error
	for _, name := range runtimeFiles {
		_, err := os.Stat(filepath.Join(dir, name))
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// pinRuntime copies the runtime folder src into dir under its content hash,
// where an upgrade cannot change it, and returns the hash.
func pinRuntime(dir, src string) (string, error) {
	sum := sha256.New()
	for _, name := range runtimeFiles {
		f, err := os.Open(filepath.Join(src, name))
		if err != nil {
			return "", err
		}
		_, err = io.Copy(sum, f)
		if err := errors.Join(err, f.Close()); err != nil {
			return "", err
		}
	}
	hash := hex.EncodeToString(sum.Sum(nil)[:16])
	pinned := filepath.Join(dir, hash)
	if CheckRuntime(pinned) == nil {
		return hash, nil
	}

	next := pinned + ".new"
	if err := errors.Join(os.RemoveAll(next), os.RemoveAll(pinned)); err != nil {
		return "", err
	}
	if err := os.CopyFS(next, os.DirFS(src)); err != nil {
		return "", fmt.Errorf("copy runtime: %w", err)
	}
	return hash, durable.Publish(next, pinned)
}
