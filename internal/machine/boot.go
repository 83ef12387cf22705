package machine

import (
	"os"
	"path/filepath"
	"sync"
)

// bootFile holds the boot of the host in which a folder was made. What was
// written in the present boot is all there, whether or not it was synced.
const bootFile = "boot_id"

var hostBoot = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
})

func markBoot(dir string) error {
	return os.WriteFile(filepath.Join(dir, bootFile), []byte(hostBoot()), 0o600)
}

func sinceBoot(dir string) bool {
	id, err := os.ReadFile(filepath.Join(dir, bootFile))
	return err == nil && len(id) > 0 && string(id) == hostBoot()
}
