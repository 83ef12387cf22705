package guest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	caFile      = wire.Dir + "/" + wire.CAFile
	// caSources is where update-ca-certificates looks when it rebuilds the bundle.
	caSources = "/usr/local/share/ca-certificates"
	// maxConfig bounds a file in /etc that the guest reads.
	maxConfig = 16 << 20
)

// caBundles are where distributions keep their trusted authorities.
var caBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", // Debian, Alpine, Arch
	"/etc/pki/tls/certs/ca-bundle.crt",   // Fedora
	"/etc/ssl/ca-bundle.pem",             // SUSE
}

// prepareDisk fits any image for use as a sandbox, and returns the env that all
// commands start from. A step that fails is put off or logged: a sandbox with a full
// disk or an odd image must still boot.
func prepareDisk() (env []string) {
	resolver := []byte("nameserver " + wire.GatewayAddr.String() + "\n")
	unprepared.steps = []func() error{
		func() (err error) { env, err = trustGateway(); return err },
		makeTmp,
		func() error { return editConfig("/etc/resolv.conf", func([]byte) []byte { return resolver }) },
		func() error { return editConfig("/etc/hosts", withOwnNames) },
	}
	finishDisk()
	return append(env, "PATH="+defaultPath)
}

// unprepared has the steps of prepareDisk that the disk has had no room for.
var unprepared struct {
	sync.Mutex
	steps []func() error
}

// finishDisk takes those steps, so a full disk at boot leaves no lasting harm.
func finishDisk() {
	unprepared.Lock()
	defer unprepared.Unlock()
	unprepared.steps = slices.DeleteFunc(unprepared.steps, func(step func() error) bool {
		err := step()
		if errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.ENOSPC) {
			return false
		} else if err != nil {
			log.Printf("prepare the disk: %v", err)
		}
		return true
	})
}

func makeTmp() error {
	if _, err := os.Lstat("/tmp"); err == nil {
		return nil
	}
	return errors.Join(os.Mkdir("/tmp", 0o777), os.Chmod("/tmp", 0o777|fs.ModeSticky))
}

// withOwnNames adds localhost and the host name to a hosts file that lacks them.
func withOwnNames(hosts []byte) []byte {
	var known []string
	for line := range strings.Lines(string(hosts)) {
		line, _, _ = strings.Cut(line, "#")
		known = append(known, strings.Fields(line)...)
	}
	hostname, _ := os.Hostname()
	for _, name := range []string{"localhost", hostname} {
		if name != "" && !slices.Contains(known, name) {
			hosts = appendLines(hosts, []byte("127.0.0.1\t"+name+"\n"))
		}
	}
	return hosts
}

// trustGateway adds the gateway's authority to the system's, and returns the env
// for the programs that would not look there.
func trustGateway() (env []string, err error) {
	ca, err := os.ReadFile(caFile)
	if err != nil || len(ca) == 0 {
		return nil, err
	}
	trusted.ca = ca
	env = []string{"NODE_EXTRA_CA_CERTS=" + caFile}
	if exists(caSources) {
		err = editConfig(caSources+"/amberbox.crt", func([]byte) []byte { return ca })
	}
	i := slices.IndexFunc(caBundles, exists)
	if i < 0 {
		// A bundle of ours alone would displace those that programs bring along.
		return env, err
	}
	for _, name := range []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"} {
		env = append(env, name+"="+caBundles[i])
	}
	return env, errors.Join(err, editConfig(caBundles[i], func(bundle []byte) []byte { return withAuthority(bundle, ca) }))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func appendLines(text, lines []byte) []byte {
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	return append(text, lines...)
}

// readConfig returns the content of a regular file of a sane size.
func readConfig(path string) ([]byte, error) {
	f, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info.Size() > maxConfig {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("file too large")}
	}
	content := make([]byte, info.Size())
	_, err = io.ReadFull(f, content)
	return content, err
}

// editConfig replaces a file, or a symlink, if edit changes its content.
func editConfig(path string, edit func(old []byte) []byte) error {
	old, err := readConfig(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	content := edit(old)
	if bytes.Equal(content, old) {
		return nil
	}
	return replaceFile(path, nil, tree.Attrs{Mode: 0o644}, func(f *os.File) error {
		_, err := f.Write(content)
		return err
	})
}
