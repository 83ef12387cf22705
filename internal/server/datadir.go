package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/machine"
)

// What the server keeps in its data folder, beside what packages machine and disk do.
const (
	AdminKeyFile = "admin.key"
	LogFile      = "server.log" // of a server that the CLI started
	DatabaseFile = "amberbox.db"

	lockFile      = "amberbox.lock"
	secretKeyFile = "secret.key"
	imagesDir     = "images"
	caDir         = "ca"
	bootstrapFile = "base.tar"
	// nodeFile makes the folder a cluster node's.
	nodeFile          = "node.json"
	movedDatabaseFile = DatabaseFile + ".moved"
)

func (c *Config) path(name string) string { return filepath.Join(c.DataDir, name) }

func (c *Config) pool() disk.Config { return disk.Config{DataDir: c.DataDir, Mount: c.PoolDir} }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// claimDataDir makes the data folder this process's alone, until the file is closed.
func (c *Config) claimDataDir() (*os.File, error) {
	if err := os.MkdirAll(c.DataDir, 0o700); err != nil {
		return nil, err
	}
	// The folder's path names its cgroup and its loop device, so it must have one spelling.
	dir, err := filepath.Abs(c.DataDir)
	if err == nil {
		c.DataDir, err = filepath.EvalSymlinks(dir)
	}
	if err == nil && c.PoolDir != "" {
		c.PoolDir, err = filepath.Abs(c.PoolDir)
	}
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(c.DataDir+c.PoolDir, `,:\`) {
		return nil, errors.New("overlayfs cannot use a data or pool folder whose path has a comma, colon or backslash; choose another")
	}
	if err := c.checkOwnership(); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(c.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.FcntlFlock(lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
		return nil, errors.Join(fmt.Errorf("a server is running on %s; stop it with: amberbox stop --data-dir %[1]s", c.DataDir), lock.Close())
	}
	return lock, os.Chmod(c.DataDir, 0o700)
}

// checkOwnership refuses a folder that is in other use, since the server
// closes it to other users and removes what it does not know in its subfolders.
func (c *Config) checkOwnership() error {
	if exists(c.path(lockFile)) {
		return nil
	}
	entries, err := os.ReadDir(c.DataDir)
	for _, e := range entries {
		if e.IsDir() && e.Name() != "lost+found" {
			return fmt.Errorf("%s holds other folders and is not an Amberbox data folder; give a new or empty one", c.DataDir)
		}
	}
	return err
}

// Stop asks the server of a data folder to exit, waits until it has, and
// reports whether there was one. Its sandboxes run on.
func Stop(ctx context.Context, dataDir string) (bool, error) {
	lock, err := os.Open(filepath.Join(dataDir, lockFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer lock.Close()
	for asked := false; ; asked = true {
		holder := unix.Flock_t{Type: unix.F_WRLCK}
		if err := unix.FcntlFlock(lock.Fd(), unix.F_GETLK, &holder); err != nil || holder.Type == unix.F_UNLCK {
			return asked, err
		}
		if holder.Pid <= 0 {
			return false, errors.New("the server runs in another container; stop it there")
		}
		if !asked {
			if err := unix.Kill(int(holder.Pid), unix.SIGTERM); err != nil {
				return false, err
			}
		}
		select {
		case <-ctx.Done():
			return true, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Purge ends the sandboxes of a stopped server, and removes all that it made.
func Purge(ctx context.Context, c Config) error {
	if !exists(c.DataDir) {
		return nil
	}
	if !exists(c.path(lockFile)) {
		return fmt.Errorf("%s is not an Amberbox data folder; nothing was removed", c.DataDir)
	}
	lock, err := c.claimDataDir()
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := machine.At(c.DataDir).Purge(ctx); err != nil {
		return err
	}
	if err := disk.Purge(c.pool()); err != nil {
		return err
	}
	// The lock goes last: it marks the folder as one that a repeated purge may touch.
	for _, name := range []string{
		imagesDir, caDir, bootstrapFile, AdminKeyFile, secretKeyFile, LogFile,
		DatabaseFile, DatabaseFile + "-wal", DatabaseFile + "-shm", movedDatabaseFile, nodeFile, lockFile,
	} {
		if err := errors.Join(os.RemoveAll(c.path(name+".new")), os.RemoveAll(c.path(name))); err != nil {
			return err
		}
	}
	_ = os.Remove(c.DataDir) // it stays if it holds anything of the operator's
	return nil
}
