package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const (
	envDataDir = "AMBERBOX_DATA_DIR"
	envListen  = "AMBERBOX_LISTEN"

	localDataDir = "/var/lib/amberbox"
	localListen  = "127.0.0.1:7340"

	healthInterval = 100 * time.Millisecond
)

// localServer is the server that "amberbox serve" would be on this host, running or not.
type localServer struct{ dir, listen string }

func thisHost() localServer {
	local := localServer{cmp.Or(os.Getenv(envDataDir), localDataDir), cmp.Or(os.Getenv(envListen), localListen)}
	if dir, err := filepath.Abs(local.dir); err == nil {
		local.dir = dir
	}
	return local
}

func (l localServer) keyFile() string { return filepath.Join(l.dir, "admin.key") }
func (l localServer) logFile() string { return filepath.Join(l.dir, "server.log") }

func (l localServer) url() string {
	host, port, err := net.SplitHostPort(l.listen)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return "http://127.0.0.1:" + port
	}
	return "http://" + l.listen
}

// replaces reports whether this server is meant in place of the configured URL:
// there is none, or envListen names another port than a saved one of this host.
func (l localServer) replaces(configured string) bool {
	if configured == "" {
		return true
	}
	u, err := url.Parse(configured)
	if err != nil || configured == l.url() || os.Getenv(envListen) == "" || os.Getenv(client.EnvURL) != "" {
		return false
	}
	address, _ := netip.ParseAddr(u.Hostname())
	return address.IsLoopback()
}

func (l localServer) readKey() (string, error) {
	key, err := os.ReadFile(l.keyFile())
	return strings.TrimSpace(string(key)), err
}

// ensureServer starts this host's server if it is the configured one and is
// down, waits until it is ready, and gets a key for it.
func (s *session) ensureServer() error {
	local := thisHost()
	if runtime.GOOS != "linux" || s.api.URL() != local.url() {
		return nil
	}
	waited, err := s.awaitHealth(func() bool { return false })
	if client.IsUnreachable(err) {
		waited, err = true, s.startServer(local)
	}
	if err != nil || keyFromEnv() != "" || !waited && s.config.APIKey != "" {
		return err
	}
	// A server that has just started may have a new data folder, and so a new key.
	if s.config.APIKey != "" {
		if _, err = s.api.Account(s.ctx); err != nil && !client.IsType(err, apiv1.ErrUnauthorized) {
			return err
		}
	}
	if s.config.APIKey == "" || err != nil {
		if err := s.useAdminKey(local); err != nil {
			return err
		}
	}
	return s.saveLocalLogin()
}

// awaitHealth shows what the server is doing until it is ready, and reports
// whether that took a wait. While nothing listens, it goes on only as long as expected says.
func (s *session) awaitHealth(expected func() bool) (waited bool, err error) {
	status := statusLine{s: s}
	defer status.clear()
	for ; ; waited = true {
		err := s.api.Health(s.ctx)
		refusal, answered := errors.AsType[*apiv1.Error](err)
		switch {
		case err == nil, answered && refusal.Type == "":
			return waited, err
		case answered:
			status.show(refusal.Message)
		case !expected():
			return waited, err
		}
		time.Sleep(healthInterval)
	}
}

func (s *session) startServer(local localServer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	s.notef("Starting an Amberbox server on %s, with its data in %s.", local.listen, local.dir)
	launch := s.asRoot(self, launchName, local.dir, local.listen)
	if err := launch.Run(); err != nil {
		return fmt.Errorf("the server did not start (%w); 'sudo amberbox doctor' checks this host", err)
	}
	stop := "sudo amberbox stop"
	if local.dir != localDataDir {
		stop += " --data-dir " + local.dir
	}
	s.notef("The server keeps running. Stop it with: %s", stop)
	return nil
}

func (s *session) useAdminKey(local localServer) error {
	key, err := local.readKey()
	if errors.Is(err, os.ErrPermission) {
		var out []byte
		out, err = s.asRoot("cat", local.keyFile()).Output()
		key = strings.TrimSpace(string(out))
	}
	if err != nil {
		return fmt.Errorf("read the key of the server at %s from %s: %w\nSet %s if its data is elsewhere, or use 'amberbox login'", local.url(), local.keyFile(), err, envDataDir)
	}
	return s.use(client.Config{URL: local.url(), APIKey: key})
}

// saveLocalLogin writes the config file, unless that would lose the key of another server.
func (s *session) saveLocalLogin() error {
	saved, err := client.SavedConfig()
	if err != nil || saved == s.config || saved.URL != "" && saved.URL != s.config.URL {
		return err
	}
	if err := s.config.Save(); err != nil {
		s.notef("amberbox: the key was not saved for later commands: %v", err)
	}
	return nil
}

// asRoot returns a command that runs as root, through sudo unless the user is
// root. It keeps the server's settings and the proxy variables, and leaves stdin alone.
func (s *session) asRoot(argv ...string) *exec.Cmd {
	if os.Geteuid() != 0 {
		sudo := []string{"sudo"}
		for _, variable := range os.Environ() {
			name, _, _ := strings.Cut(variable, "=")
			isSetting := strings.HasPrefix(name, "AMBERBOX_") && name != client.EnvAPIKey
			if isSetting || strings.HasSuffix(strings.ToLower(name), "_proxy") {
				sudo = append(sudo, "--preserve-env="+name)
			}
		}
		argv = append(append(sudo, "--"), argv...)
	}
	cmd := exec.CommandContext(s.ctx, argv[0], argv[1:]...)
	cmd.Stderr = s.stderr
	return cmd
}
