package services

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
)

// Kubernetes is an API server with its etcd, on loopback. Nothing runs what it stores. Its Env names a kubeconfig.
type Kubernetes struct {
	*Service
	etcd  *Service
	token string
}

const kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": "apiserver.crt"}}],
"users": [{"name": "test", "user": {"token": %q}}]}`

// StartKubernetes starts a new API server.
func StartKubernetes() (*Kubernetes, error) {
	ports, err := freePorts(3)
	if err != nil {
		return nil, err
	}
	etcd, err := newService("etcd")
	if err != nil {
		return nil, err
	}
	etcd.URL = "http://127.0.0.1:" + ports[0]
	etcd.args = append(etcd.args, "--listen-client-urls="+etcd.URL, "--advertise-client-urls="+etcd.URL, "--listen-peer-urls=http://127.0.0.1:"+ports[1])
	etcd.ready = func(ctx context.Context) error {
		return request(ctx, http.DefaultTransport, http.MethodGet, etcd.URL+"/health", "")
	}

	s, err := newService("kube-apiserver")
	if err != nil {
		return nil, err
	}
	k := &Kubernetes{s, etcd, rand.Text()}
	s.URL, s.Env = "https://127.0.0.1:"+ports[2], []string{"KUBECONFIG=" + filepath.Join(s.dir, "kubeconfig")}
	s.args = append(s.args, "--etcd-servers="+etcd.URL, "--bind-address=127.0.0.1", "--secure-port="+ports[2], "--cert-dir=.",
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file=tokens", "--allow-privileged", "--disable-admission-plugins=ServiceAccount",
		"--service-account-issuer=https://example.com", "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key")
	s.ready = func(ctx context.Context) error { return request(ctx, k, http.MethodGet, s.URL+"/readyz", "") }

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	for name, content := range map[string][]byte{
		"accounts.key": pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
		"tokens":       []byte(k.token + ",admin,admin,system:masters\n"),
		"kubeconfig":   fmt.Appendf(nil, kubeconfig, s.URL, k.token),
	} {
		if err := os.WriteFile(filepath.Join(s.dir, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	if err := etcd.Start(); err != nil {
		return nil, err
	}
	return k, s.Start()
}

// RoundTrip sends a request as the administrator.
func (k *Kubernetes) RoundTrip(r *http.Request) (*http.Response, error) {
	certificates, err := os.ReadFile(filepath.Join(k.dir, "apiserver.crt"))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificates)
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+k.token)
	return (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(r)
}

// Close stops the API server and removes its data.
func (k *Kubernetes) Close() error { return errors.Join(k.Service.Close(), k.etcd.Close()) }
