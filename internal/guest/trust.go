package guest

import (
	"bytes"
	"encoding/pem"
	"log"
	"os"
	"sync"

	"github.com/amberbox/amberbox/internal/wire"
)

// trusted is the authority that the disk was last made to trust.
var trusted struct {
	sync.Mutex
	ca []byte
}

// renewTrust has the disk trust the gateway's authority if that has changed,
// as it does when the guest is restored on another server.
func renewTrust() {
	trusted.Lock()
	defer trusted.Unlock()
	if ca, err := os.ReadFile(caFile); err != nil || bytes.Equal(ca, trusted.ca) {
		return
	}
	if _, err := trustGateway(); err != nil {
		log.Printf("trust the gateway: %v", err)
	}
}

// withAuthority returns a bundle in which ca is the only authority of a gateway.
func withAuthority(bundle, ca []byte) []byte {
	kept := make([]byte, 0, len(bundle)+len(ca)+1)
	for piece := range bytes.SplitAfterSeq(bundle, []byte("-----END CERTIFICATE-----\n")) {
		// Gateways' certificates are all of about one length, and most others are far longer.
		start := bytes.LastIndex(piece, []byte("-----BEGIN CERTIFICATE-----"))
		if start >= 0 && len(piece)-start < len(ca)*3/2 && !bytes.Equal(piece[start:], ca) {
			if cert, rest := pem.Decode(piece[start:]); cert != nil && bytes.Contains(cert.Bytes, []byte(wire.CAName)) {
				kept, piece = append(kept, piece[:start]...), rest
			}
		}
		kept = append(kept, piece...)
	}
	if bytes.Contains(kept, ca) {
		return kept
	}
	return appendLines(kept, ca)
}
