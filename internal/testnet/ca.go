package testnet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// CA stands for the public authorities. Its certificates all share its key.
type CA struct {
	PEM []byte // what SSL_CERT_FILE should hold

	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA makes an authority.
func NewCA() (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca := &CA{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: "testnet CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	der, err := ca.sign(ca.cert)
	if err != nil {
		return nil, err
	}
	ca.PEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	ca.cert, err = x509.ParseCertificate(der)
	return ca, err
}

func (ca *CA) issue(name string) (tls.Certificate, error) {
	der, err := ca.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}})
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: ca.key}, err
}

func (ca *CA) sign(template *x509.Certificate) ([]byte, error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	return x509.CreateCertificate(rand.Reader, template, ca.cert, ca.key.Public(), ca.key)
}
