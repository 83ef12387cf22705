package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"
)

func (c *Config) listen(log *slog.Logger) (net.Listener, error) {
	if c.TLSCert == "" && c.TLSKey == "" {
		return net.Listen("tcp", c.Listen)
	}
	if c.TLSCert == "" || c.TLSKey == "" {
		return nil, errors.New("give both tls-cert and tls-key, or neither")
	}
	files := &certificateFiles{cert: c.TLSCert, key: c.TLSKey}
	if _, err := files.current(); err != nil {
		return nil, fmt.Errorf("load the TLS certificate: %w", err)
	}
	return tls.Listen("tcp", c.Listen, &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			cert, err := files.current()
			if err != nil {
				log.Warn("the TLS files have changed and do not load; the last certificate is kept", "error", err)
			}
			return cert, nil
		},
	})
}

// certificateFiles follows a certificate as it is renewed.
type certificateFiles struct {
	cert, key string

	mu       sync.Mutex
	modified [2]time.Time
	loaded   *tls.Certificate
}

// current returns the last certificate that loaded. It reports a failure once for each change of the files.
func (f *certificateFiles) current() (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var modified [2]time.Time
	for i, file := range []string{f.cert, f.key} {
		if info, err := os.Stat(file); err == nil {
			modified[i] = info.ModTime()
		}
	}
	if f.loaded != nil && modified == f.modified {
		return f.loaded, nil
	}
	f.modified = modified
	cert, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err == nil {
		f.loaded = &cert
	}
	return f.loaded, err
}
