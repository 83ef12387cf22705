package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

func (c *Config) listen(log *slog.Logger) (net.Listener, error) {
	if c.TLSCert == "" && c.TLSKey == "" {
		return bind(c.Listen)
	}
	if c.TLSCert == "" || c.TLSKey == "" {
		return nil, errors.New("give both tls-cert and tls-key, or neither")
	}
	own, err := followCertificate(c.TLSCert, c.TLSKey, log)
	if err != nil {
		return nil, err
	}
	listener, err := bind(c.Listen)
	if err != nil {
		return nil, err
	}
	return tls.NewListener(listener, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own(), nil },
	}), nil
}

// followCertificate returns a function that gives the files' latest certificate.
func followCertificate(cert, key string, log *slog.Logger) (func() *tls.Certificate, error) {
	files := &certificateFiles{cert: cert, key: key}
	if _, err := files.current(); err != nil {
		return nil, fmt.Errorf("load the TLS certificate: %w", err)
	}
	return func() *tls.Certificate {
		cert, err := files.current()
		if err != nil {
			log.Warn("the TLS files have changed and do not load; the last certificate is kept", "error", err)
		}
		return cert
	}, nil
}

// bind gives an address in use a moment to come free: a child that a killed
// server had just forked holds its socket until it executes or dies.
func bind(address string) (net.Listener, error) {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		listener, err := net.Listen("tcp", address)
		if !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(deadline) {
			return listener, err
		}
	}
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
