package cli

import (
	"fmt"
	"os"
	"os/exec"
	"time"
)

const (
	serviceName = "amberbox.service"
	// serviceGrace is how long the service gets to start listening.
	serviceGrace = 15 * time.Second
)

// isService reports whether systemd looks after this server. One started beside
// it would lack the operator's settings, and keep the service from starting.
func (l localServer) isService() bool {
	_, err := os.Stat("/run/systemd/system") // there only while systemd runs
	return err == nil && l.dir == localDataDir && exec.Command("systemctl", "is-enabled", "--quiet", serviceName).Run() == nil
}

func (s *session) startService() error {
	if out, err := exec.Command("systemctl", "start", serviceName).CombinedOutput(); err != nil {
		return fmt.Errorf("start %s: %w: %s", serviceName, err, out)
	}
	deadline := time.Now().Add(serviceGrace)
	if _, err := s.awaitHealth(func() bool { return time.Now().Before(deadline) }); err != nil {
		return fmt.Errorf("%s does not answer at %s; see 'journalctl -u amberbox', or give its address to 'amberbox login --url'", serviceName, s.api.URL())
	}
	return nil
}
