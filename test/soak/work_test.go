package soak

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const guestPort = 8000

// wake comes before each request that resumes a sandbox.
func (u *user) wake(b *sandbox) {
	b.asleep, u.starts = false, true
	b.runs++
}

func (u *user) run(b *sandbox, script string) (string, error) {
	u.wake(b)
	out, err := u.pick(func(d door) bool { return d.run != nil }).run(b.id, script)
	u.absorb()
	return out, err
}

// change gives a file the digest value, by send.
func (u *user) change(b *sandbox, file int, value string, send func() error) error {
	u.wake(b)
	u.grows = true
	b.files[file].send(value)
	err := send()
	if err == nil {
		b.files[file].land(value)
	}
	return err
}

// content returns a text that no file has had before.
func (u *user) content(file int) string {
	lines := 1 + u.r.IntN(300)
	if file == largeFile { // Past 256 KiB, content takes another way.
		lines += 16_000 + u.r.IntN(30_000)
	}
	return strings.Repeat(fmt.Sprintf("%016x\n", u.r.Uint64()), lines)
}

func (u *user) upload(b *sandbox) error {
	file := u.r.IntN(largeFile + 1)
	content := u.content(file)
	return u.change(b, file, digest(content), func() error { return u.pick(nil).write(b.id, pathOf(file), content) })
}

func (u *user) unlink(b *sandbox) error {
	file := u.r.IntN(largeFile + 1)
	if err := u.settle(b); err != nil || b.files[file].value == absent {
		return err
	}
	return u.change(b, file, absent, func() error { return u.api.Remove(u.call, b.id, pathOf(file), false) })
}

// echo writes the file $new, and runs a script that must move it to $file.
func (u *user) echo(b *sandbox, file int, script string) error {
	word := fmt.Sprintf("%016x", u.r.Uint64())
	script = fmt.Sprintf("file=%s new=%[1]s.%s; echo %[2]s >$new && %s", pathOf(file), word, script)
	return u.change(b, file, digest(word+"\n"), func() error { return errorOf(u.run(b, script)) })
}

func (u *user) writeByCommand(b *sandbox) error {
	file := u.r.IntN(largeFile)
	if u.r.IntN(4) > 0 {
		return u.echo(b, file, "mv $new $file")
	}
	err := u.echo(b, file, "sync $new && mv $new $file && sync "+workDir)
	if err == nil {
		b.files[file].unsynced = false
	}
	return err
}

// takeNote writes to memory. Wherever there is a note, a web server runs too.
func (u *user) takeNote(b *sandbox) error {
	return u.echo(b, note, fmt.Sprintf("{ httpd -p %d -h %s </dev/null >/dev/null 2>&1 || pidof httpd; } && mv $new $file", guestPort, workDir))
}

// inspect checks all the files and the processes.
func (u *user) inspect(b *sandbox) error {
	out, err := u.run(b, fmt.Sprintf("md5sum %s/? %s 2>&1; echo serving $(pidof httpd).", workDir, pathOf(note)))
	if err != nil {
		return err
	}
	digests := map[string]string{}
	for line := range strings.Lines(out) {
		if fields := strings.Fields(line); len(fields) == 2 {
			digests[fields[1]] = fields[0]
		}
	}
	for file := range b.files {
		if err := b.see(file, digests[pathOf(file)]); err != nil {
			return fmt.Errorf("%w, in:\n%s", err, out)
		}
	}
	if b.files[note].value != absent && strings.Contains(out, "serving.") {
		return brokenf("it has kept its memory, and lost a process")
	}
	b.shaken = false
	return nil
}

// settle inspects a sandbox that a fault may have changed.
func (u *user) settle(b *sandbox) error {
	if b.shaken {
		return u.inspect(b)
	}
	return nil
}

// check holds the answer to a read against the model.
func (u *user) check(b *sandbox, file int, content string, err error) error {
	u.absorb()
	if errors.Is(err, errNoFile) {
		return b.see(file, absent)
	} else if err != nil {
		return err
	}
	return b.see(file, digest(content))
}

func (u *user) download(b *sandbox) error {
	file := u.r.IntN(largeFile + 1)
	u.wake(b)
	content, err := u.pick(func(d door) bool { return file != largeFile || !d.shortReads }).read(b.id, pathOf(file))
	return u.check(b, file, content, err)
}

// preview reads a file through a port's URL, which must last as long as its sandbox.
func (u *user) preview(b *sandbox) (err error) {
	if err = u.settle(b); err == nil && b.files[note].value == absent {
		err = u.takeNote(b)
	}
	if err == nil && b.url == "" {
		b.url, err = u.pick(func(d door) bool { return d.expose != nil }).expose(b.id)
	}
	if _, port, _ := strings.Cut(u.server.Listen, ":"); err != nil {
		return err
	} else if !strings.HasSuffix(b.url, ".localhost:"+port) {
		return brokenf("the URL %s is not this server's", b.url)
	}
	file := u.r.IntN(largeFile + 1)
	u.wake(b)
	u.door = "preview"
	content, err := u.send(http.MethodGet, fmt.Sprint(b.url, "/", file), "", nil)
	return u.check(b, file, content, missingIf(err, "The requested URL was not found"))
}

// reachOut tries both mock hosts. It goes on trying the forbidden one for a
// second, through whatever happens to the sandbox next.
func (u *user) reachOut(b *sandbox) error {
	out, err := u.run(b, fmt.Sprintf(`setsid sh -c 'for host in %s %s %[1]s %[2]s; do wget -qO- http://$host; sleep 0.3; done' </dev/null >/dev/null 2>&1 &
		wget -qO- http://%s/%t 2>&1 || :`, u.forbidden.Name, u.forbidden.Addr, u.allowed.Name, b.open))
	if err == nil && b.open && out != "reached" {
		return fmt.Errorf("it did not reach the allowed host: %s", out)
	}
	return err
}

func (u *user) setPolicy(b *sandbox, open bool) error {
	policy := &apiv1.NetworkPolicy{Type: apiv1.DenyAll}
	if open {
		policy = &apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: u.allowed.Name, Protocol: apiv1.ProtocolHTTP}}}
	}
	_, err := u.api.UpdateSandbox(u.call, b.id, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{NetworkPolicy: policy}})
	if err == nil {
		b.open = open
	} else {
		u.doubt = func(has inventory) error {
			b.open = isOpen(has.sandboxes[b.id].Settings)
			return nil
		}
	}
	return err
}

// beStranger checks that the other account's key does not find a sandbox.
func (u *user) beStranger(b *sandbox) error {
	other := u.accounts[0]
	if other == u.account {
		other = u.accounts[1]
	}
	err := other.api.WriteFile(u.call, b.id, pathOf(0), []byte("a stranger's"))
	if err == nil {
		return brokenf("the other account wrote to it")
	} else if client.IsType(err, apiv1.ErrNotFound) {
		return nil
	}
	return err
}
