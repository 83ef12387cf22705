// Package pki makes certificates.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// ClockSkew is how long before it is made a certificate is valid.
const ClockSkew = 24 * time.Hour

// NewCA returns a self-signed authority that may sign leaves.
func NewCA(name string, life time.Duration) (tls.Certificate, error) {
	return issue(&x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Amberbox"}, CommonName: name},
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, life, nil)
}

// NewLeaf returns a certificate for a host.
func NewLeaf(ca tls.Certificate, host string, life time.Duration, uses ...x509.ExtKeyUsage) (tls.Certificate, error) {
	return issue(&x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Amberbox"}},
		DNSNames:              []string{host},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           uses,
		BasicConstraintsValid: true,
	}, life, &ca)
}

// issue certifies a new key, by itself if issuer is nil.
func issue(template *x509.Certificate, life time.Duration, issuer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-ClockSkew), time.Now().Add(life)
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

// CertPEM encodes a certificate.
func CertPEM(c tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]})
}

// KeyPEM encodes a certificate's key.
func KeyPEM(c tls.Certificate) ([]byte, error) {
	key, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), err
}
