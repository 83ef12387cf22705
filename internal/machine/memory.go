package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// memoryHeadroom lies between a machine's memory cap and the limit at which
// the host kills all of it. It gives the guest time to kill one process.
const memoryHeadroom = 512 << 20

// memoryStep is the growth that shows that a process is taking more memory.
const memoryStep = 32 << 20

// addHeadroom lifts the hard limit once the sentry has read the cap from it,
// and keeps the machine out of swap.
func (c cgroup) addHeadroom(limit int64) error {
	var err, swapErr error
	if cgroupV2() {
		err = errors.Join(c.set("memory", "memory.max", limit+memoryHeadroom), c.setTripwire(limit, true))
		swapErr = c.set("memory", "memory.swap.max", 0)
	} else {
		err = c.set("memory", "memory.limit_in_bytes", limit+memoryHeadroom)
		swapErr = c.set("memory", "memory.memsw.limit_in_bytes", limit+memoryHeadroom)
	}
	if errors.Is(swapErr, fs.ErrNotExist) {
		return err
	}
	return errors.Join(err, swapErr)
}

// setTripwire sets or lifts memory.high, which is what rings the alarm on
// cgroup v2. It also stalls every thread that allocates above it, the guest's
// PID 1 included, and never kills, so no machine may be left above it.
func (c cgroup) setTripwire(limit int64, set bool) error {
	switch {
	case !cgroupV2():
		return nil
	case set:
		return c.set("memory", "memory.high", limit+memoryHeadroom/4)
	}
	return c.set("memory", "memory.high", limit+memoryHeadroom)
}

// nearTripwire reports whether reclaim could not bring a cgroup v2 within limit.
// Unlike memory, it counts what the host's kernel holds for the machine.
func (c cgroup) nearTripwire(limit int64) bool {
	if !cgroupV2() {
		return false
	}
	all, _ := c.sum("memory", "memory.current")
	cached, _ := c.sum("memory", "memory.stat", "active_file", "inactive_file", "slab_reclaimable")
	return all-cached > limit
}

// memory returns the bytes that the host cannot take back: the guest's pages
// and the sentry's own, but no cached files.
func (c cgroup) memory() (int64, error) {
	if cgroupV2() {
		return c.sum("memory", "memory.stat", "anon", "shmem")
	}
	return c.sum("memory", "memory.stat", "rss", "shmem")
}

func (c cgroup) killedForMemory() bool {
	name := "memory.oom_control"
	if cgroupV2() {
		name = "memory.events"
	}
	n, _ := c.sum("memory", name, "oom_kill")
	return n > 0
}

// memoryAlarm returns a file that wakes its pollers whenever the cgroup's use
// climbs above limit or the host has to reclaim from it.
func (c cgroup) memoryAlarm(limit int64) (*os.File, error) {
	if cgroupV2() {
		return os.Open(c.file("memory", "memory.events"))
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	alarm := os.NewFile(uintptr(fd), "memory alarm")
	register := func(name string, arg any) error {
		f, err := os.Open(c.file("memory", name))
		if err != nil {
			return err
		}
		defer f.Close()
		return writeControl(c.file("memory", "cgroup.event_control"), fmt.Sprintln(fd, f.Fd(), arg))
	}
	err = register("memory.pressure_level", "low")
	for _, above := range []int64{memoryHeadroom / 8, memoryHeadroom / 2} {
		err = errors.Join(err, register("memory.usage_in_bytes", limit+above))
	}
	if err != nil {
		return nil, errors.Join(err, alarm.Close())
	}
	return alarm, nil
}

// setAlarm begins to set the memory alarm, which on cgroup v1 waits for the
// kernel for longer than the rest of a create takes.
func (m *Machine) setAlarm() {
	m.alarm = sync.OnceValues(func() (*os.File, error) { return m.cgroup.memoryAlarm(m.recipe.Limits.MemoryBytes) })
	m.watchers.Go(func() {
		if alarm, err := m.alarm(); err == nil {
			context.AfterFunc(m.ctx, func() { _ = alarm.Close() })
		}
	})
}

// WatchMemory has kill end one process at a time while the machine is above
// its memory cap, until the machine is closed or dies. It sleeps while the
// machine is below.
func (m *Machine) WatchMemory(kill func()) error {
	limit := m.recipe.Limits.MemoryBytes
	alarm, err := m.alarm()
	if err != nil {
		return err
	}
	tolerated := limit
	enforce := func() {
		used, _ := m.cgroup.memory()
		for used > tolerated && m.ctx.Err() == nil {
			kill()
			var futile bool
			if used, futile = m.awaitRelease(used, limit); futile {
				// No process holds the excess, so more kills would only hit the innocent.
				tolerated = used + memoryStep
			}
		}
		if used <= limit {
			tolerated = limit
		}
	}
	var lifted *bool // unknown, as an earlier server may have left it either way
	return m.watch(alarm, func(fd uintptr) bool {
		_, _ = unix.Read(int(fd), make([]byte, 8))
		// With the tripwire lifted nothing rings, so the machine is polled.
		for ; m.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			near := m.cgroup.nearTripwire(limit)
			if (lifted == nil || near != *lifted) && m.cgroup.setTripwire(limit, !near) == nil {
				lifted = &near
			}
			if enforce(); !near {
				break
			}
		}
		return false
	})
}

// awaitRelease follows the machine's memory after a kill, which gives it back
// a moment later. It returns the use once that is within limit, climbs again or
// stands still, and whether the kill has made no difference.
func (m *Machine) awaitRelease(before, limit int64) (used int64, futile bool) {
	const noticeable = 2 << 20
	lowest, _ := m.cgroup.memory()
	for changed := time.Now(); m.ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		used, _ = m.cgroup.memory()
		if used < lowest {
			lowest, changed = used, time.Now()
		}
		freed, still := before-lowest >= noticeable, time.Since(changed)
		switch {
		case used <= limit, used > lowest+memoryStep/2, freed && still > 50*time.Millisecond:
			return used, false
		case still > 500*time.Millisecond:
			// A use that has risen since hides what was freed.
			return used, used < before+noticeable
		}
	}
	return used, false
}
