package guest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// userCgroup holds every user process, each command in a child of its own. The
// guest stays outside, so that a fork bomb cannot deny it a thread.
const userCgroup = "/sys/fs/cgroup/user"

// processes starts user processes, and reaps them and all orphans.
type processes struct {
	// spawned wakes the reaper when it has had no child to wait for.
	spawned chan struct{}

	// mu is held from a fork until its child is known, so that the reaper cannot
	// take a child that ends at once for an orphan.
	mu       sync.Mutex
	children map[int]*process
	serial   int
	// lingering are the cgroups of ended commands whose children live on.
	lingering map[string]struct{}
}

// A process is a child of the guest, in a session and a cgroup of its own.
type process struct {
	pid    int
	cgroup string
	// exited yields how the process ended.
	exited chan syscall.WaitStatus
}

const (
	rootCgroup = "/sys/fs/cgroup"
	ownCgroup  = rootCgroup + "/guest"
)

func newProcesses(limit int) (*processes, error) {
	// A cgroup can hand a controller down only once it has no process of its own.
	err := errors.Join(
		os.Mkdir(ownCgroup, 0o755),
		os.WriteFile(ownCgroup+"/cgroup.procs", []byte("1"), 0),
		os.WriteFile(rootCgroup+"/cgroup.subtree_control", []byte("+pids"), 0),
		os.Mkdir(userCgroup, 0o755),
		os.WriteFile(userCgroup+"/pids.max", []byte(strconv.Itoa(limit)), 0))
	if err != nil {
		return nil, err
	}
	ps := &processes{spawned: make(chan struct{}, 1), children: map[int]*process{}, lingering: map[string]struct{}{}}
	go ps.reap()
	return ps, nil
}

// spawn starts prog with the given stdin, stdout and stderr. The error of a
// failed fork or exec is a bare syscall.Errno.
func (ps *processes) spawn(prog *program, stdio []uintptr) (*process, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.serial++
	p := &process{cgroup: userCgroup + "/" + strconv.Itoa(ps.serial), exited: make(chan syscall.WaitStatus, 1)}
	if err := os.Mkdir(p.cgroup, 0o755); err != nil {
		return nil, err
	}
	if err := p.start(prog, stdio); err != nil {
		ps.releaseLocked(p.cgroup)
		return nil, err
	}
	ps.children[p.pid] = p
	select {
	case ps.spawned <- struct{}{}:
	default:
	}
	return p, nil
}

func (p *process) start(prog *program, stdio []uintptr) error {
	cgroup, err := unix.Open(p.cgroup, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open cgroup: %w", err)
	}
	defer unix.Close(cgroup)
	p.pid, err = syscall.ForkExec(prog.path, prog.argv, &syscall.ProcAttr{
		Dir: prog.dir, Env: prog.env, Files: stdio,
		Sys: &syscall.SysProcAttr{
			Setsid: true, Setctty: prog.terminal, Credential: prog.user.credential(), UseCgroupFD: true, CgroupFD: cgroup,
			Ptrace: prog.halted, // A traced process stops in its exec.
		},
	})
	if err == nil && prog.halted {
		return p.signal(syscall.SIGKILL)
	}
	return err
}

// killAll kills the process and all that it started, in whatever session.
func (p *process) killAll() error {
	p.killCgroup()
	return p.signal(syscall.SIGKILL) // Root can leave the cgroup.
}

// killCgroup kills what is in the process's cgroup, and reports whether there was
// anything. Unlike a pid, a cgroup is never reused, so this is safe at any time.
func (p *process) killCgroup() bool {
	return os.WriteFile(p.cgroup+"/cgroup.kill", []byte("1"), 0) == nil
}

// signal signals the process's group, if any of it is left.
func (p *process) signal(sig syscall.Signal) error {
	if err := syscall.Kill(-p.pid, sig); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

func (ps *processes) reap() {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case err == nil && !status.Stopped(): // A process that has asked to be traced reports its stops too.
			ps.reaped(pid, status)
		case errors.Is(err, syscall.ECHILD):
			<-ps.spawned
		}
	}
}

func (ps *processes) reaped(pid int, status syscall.WaitStatus) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p, ok := ps.children[pid]; ok {
		delete(ps.children, pid)
		p.exited <- status
		ps.releaseLocked(p.cgroup)
		return
	}
	// The last process to leave a lingering cgroup is always an orphan.
	maps.DeleteFunc(ps.lingering, func(cgroup string, _ struct{}) bool { return removeCgroup(cgroup) })
}

// releaseLocked removes a cgroup, now or once it is empty.
func (ps *processes) releaseLocked(cgroup string) {
	if !removeCgroup(cgroup) {
		ps.lingering[cgroup] = struct{}{}
	}
}

func removeCgroup(cgroup string) (gone bool) { return !errors.Is(syscall.Rmdir(cgroup), syscall.EBUSY) }
