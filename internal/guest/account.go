package guest

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/moby/sys/user"

	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// An account is who a call acts for.
type account struct {
	tree.Owner
	name   string
	home   string
	shell  string
	groups []uint32
}

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
)

type accountKey struct {
	spec          string
	passwd, group syscall.Stat_t
}

type knownAccount struct {
	key     accountKey
	account account
}

// lastAccount saves most calls a dozen system calls, which are dear in a sandbox.
var lastAccount atomic.Pointer[knownAccount]

// lookupAccount resolves name, uid, name:group or uid:gid; empty means root.
func lookupAccount(spec string) (account, error) {
	// Commands add users, so the files are looked at each time.
	key := accountKey{spec, versionOf(passwdFile), versionOf(groupFile)}
	if last := lastAccount.Load(); last != nil && last.key == key {
		return last.account, nil
	}
	a, err := readAccount(spec)
	if err == nil {
		lastAccount.Store(&knownAccount{key, a})
	}
	return a, err
}

// versionOf returns what changes when a file does.
func versionOf(path string) (st syscall.Stat_t) {
	_ = syscall.Stat(path, &st) // A missing file has the zero version.
	st.Atim = syscall.Timespec{}
	return st
}

func readAccount(spec string) (account, error) {
	// An image may have neither file, and then numbers still work.
	passwd, passwdErr := readConfig(passwdFile)
	group, groupErr := readConfig(groupFile)
	for _, passing := range []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.EIO} {
		if err := errors.Join(passwdErr, groupErr); errors.Is(err, passing) {
			return account{}, err // Going on would give the wrong home and groups.
		}
	}
	found, err := user.GetExecUser(spec, nil, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return account{}, invalid(wire.NoSuchUser+" %.100q: %v", spec, err)
	}
	a := account{
		Owner: tree.Owner{UID: found.Uid, GID: found.Gid},
		name:  strconv.Itoa(found.Uid), home: cmp.Or(found.Home, "/"), groups: []uint32{uint32(found.Gid)},
	}
	for _, gid := range found.Sgids {
		if gid != found.Gid {
			a.groups = append(a.groups, uint32(gid))
		}
	}
	named, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(u user.User) bool { return u.Uid == found.Uid })
	if len(named) > 0 {
		a.name, a.shell = named[0].Name, named[0].Shell
	}
	return a, nil
}

func (a account) credential() *syscall.Credential {
	return &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID), Groups: a.groups}
}

// abs returns p as an absolute path. One that is relative, or starts with "~/",
// starts at the home folder.
func (a account) abs(p string) string {
	if p == "~" || strings.HasPrefix(p, "~/") {
		p = "." + p[1:]
	}
	return absFrom(a.home, p)
}

func absFrom(dir, p string) string {
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join("/", dir, p)
}

// mayExecute reports whether the account has a file's x permission.
func (a account) mayExecute(info fs.FileInfo) bool {
	var bits fs.FileMode = 0o001
	switch owner := tree.OwnerOf(info); {
	case a.UID == 0 && info.IsDir():
		return true
	case a.UID == 0:
		bits = 0o111
	case a.UID == owner.UID:
		bits = 0o100
	case slices.Contains(a.groups, uint32(owner.GID)):
		bits = 0o010
	}
	return info.Mode()&bits != 0
}

// checkEnter says why the account cannot work in dir, if it cannot.
func (a account) checkEnter(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return invalid("cwd %s does not exist", dir)
	case !info.IsDir():
		return invalid("cwd %s is not a folder", dir)
	case !a.mayExecute(info):
		return invalid("user %s may not enter cwd %s", a.name, dir)
	}
	return nil
}
