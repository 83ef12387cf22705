package egress

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/pki"
	"github.com/amberbox/amberbox/internal/wire"
)

// CAFile holds the CA's certificate and key in one file, so that they appear together.
const CAFile = "gateway.pem"

const (
	authorityLife = 30 * 365 * 24 * time.Hour
	leafLife      = 30 * 24 * time.Hour
	maxLeaves     = 1024
)

// An authority is the server's CA, which signs for the hosts that have secrets.
type authority struct {
	root tls.Certificate

	mu     sync.Mutex
	leaves map[string]tls.Certificate
}

func openAuthority(dir string) (*authority, error) {
	path := filepath.Join(dir, CAFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		if data, err = NewCA(); err == nil {
			err = errors.Join(os.MkdirAll(dir, 0o700), durable.WriteFile(path, data))
		}
	}
	if err != nil {
		return nil, err
	}
	root, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &authority{root: root, leaves: map[string]tls.Certificate{}}, nil
}

// NewCA returns the content of a new CAFile.
func NewCA() ([]byte, error) {
	root, err := pki.NewCA(wire.CAName+rand.Text()[:8], authorityLife)
	if err != nil {
		return nil, err
	}
	key, err := pki.KeyPEM(root)
	return append(pki.CertPEM(root), key...), err
}

// leaf returns a certificate for host.
func (a *authority) leaf(host string) (tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf, ok := a.leaves[host]; ok && time.Until(leaf.Leaf.NotAfter) > pki.ClockSkew {
		return leaf, nil
	}
	leaf, err := pki.NewLeaf(a.root, host, leafLife, x509.ExtKeyUsageServerAuth)
	if err == nil {
		remember(a.leaves, host, leaf, maxLeaves)
	}
	return leaf, err
}
