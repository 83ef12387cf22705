package guest

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

// killLargest kills the user process with the most resident memory.
func killLargest(c *call) error {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	var victim, most int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		if resident := residentPages(pid); resident > most {
			victim, most = pid, resident
		}
	}
	if victim == 0 {
		return refuse(apiv1.ErrNotFound, "the sandbox has no process to kill")
	}
	description := fmt.Sprintf("%s (pid %d, %d MiB)", procFile(victim, "comm"), victim, most*os.Getpagesize()>>20)
	if err := syscall.Kill(victim, syscall.SIGKILL); err != nil {
		return fmt.Errorf("kill %s: %w", description, err)
	}
	// Once it has ended, any further growth is another's.
	for deadline := time.Now().Add(time.Second); residentPages(victim) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return c.SendJSON(wire.Message, description)
}

func residentPages(pid int) (resident int) {
	var size int
	_, _ = fmt.Sscan(procFile(pid, "statm"), &size, &resident)
	return resident
}

// procFile returns a line about a process, or nothing if that has ended.
func procFile(pid int, name string) string {
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
	return string(bytes.TrimSpace(content))
}
