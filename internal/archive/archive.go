// Package archive is the stream in which a snapshot travels between servers.
// It knows the format and its rules, and touches no files.
//
// A stream is the line "amberbox export 1" and then, compressed with zstd, a
// manifest, the trees of the image, the disk and any checkpoint, and the
// SHA-256 of all those. docs/export.md has the details.
package archive

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"hash"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	magic   = "amberbox export "
	version = "1"

	// windowBytes bounds the memory of compression, on both ends.
	windowBytes      = 8 << 20
	maxManifestBytes = 8 << 20
	maxEntryBytes    = 1 << 20
	// MaxPieceBytes is the most of a file's content that one piece holds.
	MaxPieceBytes = 1 << 20
)

// Manifest describes the snapshot in a stream.
type Manifest struct {
	Architecture string         `json:"architecture"`
	Image        Image          `json:"image"`
	Settings     apiv1.Settings `json:"settings"`
	Ingress      Ingress        `json:"ingress,omitzero"`
	// Recipe describes the machine that the checkpoint needs. Without one, the
	// stream has no checkpoint.
	Recipe jsontext.Value `json:"recipe,omitzero"`
}

// Ingress says how requests that come with a token reach a sandbox's ports.
type Ingress struct {
	Private  bool   `json:"private,omitzero"`
	Host     string `json:"host,omitzero"`
	TLSPorts []int  `json:"tls_ports,omitzero"`
}

// Image describes the image in a stream.
type Image struct {
	// Name and Digest are what the exporting server called it. Nothing proves them.
	Name   string `json:"name"`
	Digest string `json:"digest"`
	// Fingerprint is the digest of Config and the tree, which a Reader verifies.
	Fingerprint string `json:"fingerprint"`
	Config      Config `json:"config"`
}

// Config is how an image's commands run.
type Config struct {
	User    string   `json:"user"`
	WorkDir string   `json:"work_dir"`
	Env     []string `json:"env"`
}

// Fingerprint returns the digest of the image whose tree pack writes.
func Fingerprint(config Config, pack func(*Encoder) error) (string, error) {
	sum, err := newFingerprint(config)
	if err != nil {
		return "", err
	}
	err = pack(NewEncoder(sum))
	return digest(sum), err
}

// newFingerprint starts with text that is not JSON, so that no fingerprint is
// the digest of an OCI config.
func newFingerprint(config Config) (hash.Hash, error) {
	sum := sha256.New()
	sum.Write([]byte("amberbox image\n"))
	return sum, json.MarshalWrite(sum, config)
}

func digest(sum hash.Hash) string { return fmt.Sprintf("sha256:%x", sum.Sum(nil)) }
