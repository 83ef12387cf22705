package server

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/pki"
)

// A cluster's folder has these, beside the secret key, the admin key and the gateway's CA.
const (
	memberCAFile   = "ca.crt"
	memberCertFile = "tls.crt"
	memberKeyFile  = "tls.key"

	// memberName is in every member's certificate. The database says which node is at an address.
	memberName = "amberbox-cluster"
	memberLife = 10 * 365 * 24 * time.Hour
)

func newSecretKey() []byte {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	return key
}

func newAdminKey() []byte { return []byte(control.NewKey() + "\n") }

// inherited are the files that a cluster takes over from a single host, and their places there.
var inherited = map[string]string{secretKeyFile: secretKeyFile, AdminKeyFile: AdminKeyFile, egress.CAFile: filepath.Join(caDir, egress.CAFile)}

// InitCluster makes the folder that all of a cluster's members share. If a single
// host's data is to move there, dataDir names it.
func InitCluster(dir, dataDir string) error {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty, and its keys may be in use; give a new folder", dir)
	}
	ca, err := pki.NewCA("Amberbox cluster", memberLife)
	if err != nil {
		return err
	}
	member, err := pki.NewLeaf(ca, memberName, memberLife, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return err
	}
	key, keyErr := pki.KeyPEM(member)
	gateway, err := egress.NewCA()
	err = errors.Join(keyErr, err)
	files := map[string][]byte{
		memberCAFile: pki.CertPEM(ca), memberCertFile: pki.CertPEM(member), memberKeyFile: key,
		secretKeyFile: newSecretKey(), AdminKeyFile: newAdminKey(), egress.CAFile: gateway,
	}
	for name, place := range inherited {
		if dataDir != "" && err == nil {
			files[name], err = os.ReadFile(filepath.Join(dataDir, place))
		}
	}
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	for name, content := range files {
		if err == nil {
			err = durable.WriteFile(filepath.Join(dir, name), content)
		}
	}
	return err
}

func (c *Config) clusterFile(name string) ([]byte, error) {
	content, err := os.ReadFile(filepath.Join(c.ClusterDir, name))
	if err != nil {
		return nil, fmt.Errorf("cluster-dir must be a folder that 'amberbox cluster init' wrote: %w", err)
	}
	return content, nil
}

// memberTLS returns the settings of both ends of a connection between members.
// A server lets in clients with no certificate, for its probes; see cluster.Admit.
func (c *Config) memberTLS(log *slog.Logger) (*tls.Config, error) {
	pem, err := c.clusterFile(memberCAFile)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	if !trusted.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s in cluster-dir holds no certificate", memberCAFile)
	}
	own, err := followCertificate(filepath.Join(c.ClusterDir, memberCertFile), filepath.Join(c.ClusterDir, memberKeyFile), log)
	if err != nil {
		return nil, err
	}
	if _, err := own().Leaf.Verify(x509.VerifyOptions{Roots: trusted, DNSName: memberName}); err != nil {
		return nil, fmt.Errorf("%s in cluster-dir must be signed by %s, for the name %s: %w", memberCertFile, memberCAFile, memberName, err)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: memberName, RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.VerifyClientCertIfGiven,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own(), nil },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own(), nil },
	}, nil
}
