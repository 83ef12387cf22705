package egress

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/wire"
)

const (
	authorityFile = "ca.pem" // certificate and key in one file, so that they appear together
	authorityLife = 30 * 365 * 24 * time.Hour
	leafLife      = 30 * 24 * time.Hour
	clockSkew     = 24 * time.Hour
	maxLeaves     = 1024
)

// An authority is the server's CA, which signs for the hosts that have secrets.
type authority struct {
	root tls.Certificate

	mu     sync.Mutex
	leaves map[string]tls.Certificate
}

func openAuthority(dir string) (*authority, error) {
	path := filepath.Join(dir, authorityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		if data, err = newRoot(); err == nil {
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

// newRoot returns a new CA's certificate and key as PEM.
func newRoot() ([]byte, error) {
	root, err := issue(&x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Amberbox"}, CommonName: wire.CAName + rand.Text()[:8]},
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, authorityLife, nil)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(root.PrivateKey)
	if err != nil {
		return nil, err
	}
	return append((&authority{root: root}).certPEM(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), nil
}

func (a *authority) certPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Certificate[0]})
}

// leaf returns a certificate for host.
func (a *authority) leaf(host string) (tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf, ok := a.leaves[host]; ok && time.Until(leaf.Leaf.NotAfter) > clockSkew {
		return leaf, nil
	}
	leaf, err := issue(&x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Amberbox"}},
		DNSNames:              []string{host},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}, leafLife, &a.root)
	if err == nil {
		remember(a.leaves, host, leaf, maxLeaves)
	}
	return leaf, err
}

// issue certifies a new key, by itself if issuer is nil.
func issue(template *x509.Certificate, life time.Duration, issuer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(life)
	parent, signer := template, crypto.PrivateKey(key)
	if issuer != nil {
		parent, signer = issuer.Leaf, issuer.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
