package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

// door is one way in. The console has no run, and any door may lack what comes after remove.
type door struct {
	name   string
	weight int
	// shortReads is whether it cannot read a large file at once.
	shortReads bool

	// run fails unless the script succeeds.
	run   func(id, script string) (stdout string, _ error)
	write func(id, path, content string) error
	// read fails with errNoFile if there is none.
	read func(id, path string) (string, error)
	// create restores a snapshot and names no policy, or else makes a sandbox with no network.
	create  func(snapshot string) (id string, _ error)
	fork    func(id string) (string, error)
	capture func(id, kind string) (snapshot string, _ error)
	remove  func(id string) error

	suspend, resume func(id string) error
	rollBack        func(id, snapshot string) error
	forget          func(snapshot string) error
	expose          func(id string) (url string, _ error)
}

// pick returns one of the doors that suit, by their weights.
func (u *user) pick(suits func(door) bool) (picked door) {
	total := 0
	for _, d := range u.doors {
		if suits == nil || suits(d) {
			if total += d.weight; u.r.IntN(total) < d.weight {
				picked = d
			}
		}
	}
	u.door = picked.name
	return picked
}

var errNoFile = errors.New("no such file")

// missingIf turns an error that has the words into errNoFile.
func missingIf(err error, words string) error {
	if err != nil && strings.Contains(err.Error(), words) {
		return errNoFile
	}
	return err
}

// noSuchFile is in the server's refusal to read a file that is not there.
const noSuchFile = "no such file"

var idPattern = regexp.MustCompile(`(sbx|snp)_\w+`)

func idIn(text string, err error) (string, error) {
	id := idPattern.FindString(text)
	if err == nil && id == "" {
		err = brokenf("there is no id in %q", text)
	}
	return id, err
}

// web sends all requests to loopback, as a browser does those for a port's URL.
var web = &http.Client{Transport: &http.Transport{
	MaxIdleConnsPerHost: 100,
	DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	},
}}

// send returns the body of a reply. A refusal is an *apiv1.Error with the body as its message.
func (u *user) send(method, url, body string, header http.Header) (string, error) {
	req, err := http.NewRequestWithContext(u.call, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	maps.Copy(req.Header, header)
	resp, err := web.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		err = &apiv1.Error{Status: resp.StatusCode, Message: resp.Status + " " + string(text)}
	}
	return string(text), err
}

// output returns what a command printed, if it succeeded.
func output(e *apiv1.Execution, err error) (string, error) {
	if err != nil {
		return "", err
	} else if e.ExitCode == nil || *e.ExitCode != 0 {
		return "", fmt.Errorf("the command failed (%s): %s%s", e.Status, e.Stdout, e.Stderr)
	}
	return e.Stdout, nil
}

func (u *user) goDoor() door {
	return door{
		name: "go", weight: 4,
		run: func(id, script string) (string, error) {
			if u.r.IntN(2) == 0 {
				return output(u.api.Exec(u.call, id, apiv1.Exec{Command: script}))
			}
			var stdout strings.Builder
			_, err := output(u.api.Run(u.call, id, apiv1.Exec{Command: script}, client.Streams{Stdout: &stdout}))
			return stdout.String(), err
		},
		write: func(id, path, content string) error { return u.api.WriteFile(u.call, id, path, []byte(content)) },
		read: func(id, path string) (string, error) {
			content, err := u.api.ReadFile(u.call, id, path)
			return string(content), missingIf(err, noSuchFile)
		},
		create: func(snapshot string) (string, error) {
			req := apiv1.CreateSandbox{SnapshotID: snapshot}
			if snapshot == "" {
				req.NetworkPolicy = &apiv1.NetworkPolicy{Type: apiv1.DenyAll}
			}
			b, err := u.api.CreateSandbox(u.call, req)
			if err != nil {
				return "", err
			}
			return b.ID, nil
		},
		fork: func(id string) (string, error) {
			copies, err := u.api.Fork(u.call, id, apiv1.Fork{})
			if err != nil {
				return "", err
			}
			return copies[0].ID, nil
		},
		capture: func(id, kind string) (string, error) {
			s, err := u.api.CreateSnapshot(u.call, id, apiv1.CreateSnapshot{Kind: kind})
			if err != nil {
				return "", err
			}
			return s.ID, nil
		},
		remove:  func(id string) error { return errorOf(u.api.DeleteSandbox(u.call, id)) },
		suspend: func(id string) error { return errorOf(u.api.Suspend(u.call, id)) },
		resume:  func(id string) error { return errorOf(u.api.Resume(u.call, id)) },
		rollBack: func(id, snapshot string) error {
			return errorOf(u.api.Rollback(u.call, id, apiv1.Rollback{SnapshotID: snapshot}))
		},
		forget: func(snapshot string) error { return errorOf(u.api.DeleteSnapshot(u.call, snapshot)) },
		expose: func(id string) (string, error) {
			port, err := u.api.ExposePort(u.call, id, guestPort)
			if err != nil {
				return "", err
			}
			return *port.URL, nil
		},
	}
}

// environment is that of a program which acts for the user.
func (u *user) environment() []string {
	return []string{"HOME=" + u.t.TempDir(), client.EnvURL + "=" + u.server.URL(), client.EnvAPIKey + "=" + u.key}
}

func (u *user) cliDoor() door {
	local, env := filepath.Join(u.t.TempDir(), "file"), u.environment()
	cli := func(args ...string) (string, error) {
		cmd := exec.CommandContext(u.call, testbed.Binary(), args...)
		cmd.Env = env
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			err = fmt.Errorf("%w: %s", err, exit.Stderr)
		}
		return string(out), err
	}
	return door{
		name: "cli", weight: 1,
		run: func(id, script string) (string, error) { return cli("exec", "-n", id, "--", "sh", "-c", script) },
		write: func(id, path, content string) error {
			if err := os.WriteFile(local, []byte(content), 0o644); err != nil {
				return err
			}
			return errorOf(cli("cp", local, id+":"+path))
		},
		read: func(id, path string) (string, error) {
			if _, err := cli("cp", id+":"+path, local); err != nil {
				return "", missingIf(err, noSuchFile)
			}
			content, err := os.ReadFile(local)
			return string(content), err
		},
		create: func(snapshot string) (string, error) {
			if snapshot == "" {
				return idIn(cli("create", "--network", apiv1.DenyAll))
			}
			return idIn(cli("create", "--from", snapshot))
		},
		fork:     func(id string) (string, error) { return idIn(cli("fork", id)) },
		capture:  func(id, kind string) (string, error) { return idIn(cli("snapshot", "create", id, "--kind", kind)) },
		remove:   func(id string) error { return errorOf(cli("rm", id)) },
		suspend:  func(id string) error { return errorOf(cli("suspend", id)) },
		resume:   func(id string) error { return errorOf(cli("resume", id)) },
		rollBack: func(id, snapshot string) error { return errorOf(cli("rollback", id, snapshot)) },
		forget:   func(snapshot string) error { return errorOf(cli("snapshot", "rm", snapshot)) },
		expose: func(id string) (string, error) {
			url, err := cli("port", "expose", id, fmt.Sprint(guestPort))
			return strings.TrimSpace(url), err
		},
	}
}
