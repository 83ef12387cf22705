package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	maxLayers        = 512
	maxDocumentBytes = 8 << 20 // Of one index, manifest or config.
	maxManifests     = 64      // Indexes and manifests read to find one image.

	hostPlatform = "linux/" + runtime.GOARCH
)

// A blob is content that has been located but not yet read.
type blob struct {
	size int64
	open func() (io.ReadCloser, error)
}

// A source is an image that has yet to be stored.
type source struct {
	digest string
	config *v1.ConfigFile
	layers []blob
}

func newSource(config blob, layers []blob) (*source, error) {
	src := &source{config: new(v1.ConfigFile), layers: layers}
	data, err := readDocument(config, "config", src.config)
	if err != nil {
		return nil, err
	}
	src.digest = fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	switch want := len(src.config.RootFS.DiffIDs); {
	case len(layers) != want:
		return nil, fault.Invalid("the image has %d layers but its config lists %d", len(layers), want)
	case want == 0:
		return nil, fault.Invalid("the image has no layers")
	case want > maxLayers:
		return nil, fault.New(apiv1.ErrTooLarge, "the image has %d layers; the limit is %d", want, maxLayers)
	}
	return src, nil
}

func (src *source) platform() string { return src.config.OS + "/" + src.config.Architecture }

// readLayers passes each layer's tar to apply, which may be nil, and checks it
// against the config. After an error, nothing that apply saw can be trusted.
func (src *source) readLayers(ctx context.Context, maxBytes int64, apply func(io.Reader) error) error {
	budget := newBudget(ctx, maxBytes)
	for i, layer := range src.layers {
		got, err := readLayer(layer, budget, apply)
		if err != nil {
			return blame(err, fmt.Sprintf("layer %d of the image", i+1))
		}
		if want := src.config.RootFS.DiffIDs[i].String(); got != want {
			return fault.Invalid("layer %d of the image is corrupt: its digest is %s but the config says %s", i+1, got, want)
		}
	}
	return nil
}

func readLayer(layer blob, budget *budget, apply func(io.Reader) error) (diffID string, err error) {
	stored, err := layer.open()
	if err != nil {
		return "", err
	}
	defer stored.Close()
	plain, err := decompress(stored)
	if err != nil {
		return "", err
	}
	defer plain.Close()

	hash := sha256.New()
	tar := io.TeeReader(plain, io.MultiWriter(budget, hash))
	if apply != nil {
		if err := apply(tar); err != nil {
			return "", err
		}
	}
	_, err = io.Copy(io.Discard, tar)
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), err
}

// readDocument decodes a small JSON blob into v, and returns its bytes.
func readDocument(b blob, kind string, v any) ([]byte, error) {
	r, err := b.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxDocumentBytes+1))
	if err != nil {
		return nil, blame(err, "the image's "+kind)
	}
	if len(data) > maxDocumentBytes {
		return nil, fault.New(apiv1.ErrTooLarge, "the image's %s is over the limit of %d MiB", kind, maxDocumentBytes>>20)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return nil, fault.Invalid("the image's %s is malformed: %.200v", kind, err)
	}
	return data, nil
}

func mapLayers[T any](layers []T, locate func(T) blob) []blob {
	blobs := make([]blob, len(layers))
	for i, layer := range layers {
		blobs[i] = locate(layer)
	}
	return blobs
}

// A selection finds the one image for this host among those on offer.
type selection struct {
	// locate finds what a descriptor names, in a registry or a layout.
	locate func(v1.Descriptor) blob

	manifests int
	matches   map[string]*source // By digest: one image may be listed under several tags.
	others    map[string]bool    // Platforms passed over.
}

func newSelection(locate func(v1.Descriptor) blob) *selection {
	return &selection{locate: locate, matches: map[string]*source{}, others: map[string]bool{}}
}

// offer considers one image.
func (s *selection) offer(config blob, layers []blob) error {
	src, err := newSource(config, layers)
	if err != nil {
		return err
	}
	if src.platform() == hostPlatform {
		s.matches[src.digest] = src
	} else {
		s.others[src.platform()] = true
	}
	return nil
}

// offerManifest considers the images that an OCI manifest or index leads to.
func (s *selection) offerManifest(manifest blob) error {
	if s.manifests++; s.manifests > maxManifests {
		return fault.New(apiv1.ErrTooLarge, "the image's index leads to more than %d manifests", maxManifests)
	}
	var doc struct {
		Manifests []v1.Descriptor
		Config    v1.Descriptor
		Layers    []v1.Descriptor
	}
	if _, err := readDocument(manifest, "manifest", &doc); err != nil {
		return err
	}
	if doc.Config.MediaType.IsConfig() {
		return s.offer(s.locate(doc.Config), mapLayers(doc.Layers, s.locate))
	}
	for _, child := range s.forHost(doc.Manifests) {
		if err := s.offerManifest(s.locate(child)); err != nil {
			return err
		}
	}
	return nil
}

// forHost returns the entries of an index that may run here. Builds that need
// a newer CPU, such as amd64/v3, count only where there is no plain one.
func (s *selection) forHost(entries []v1.Descriptor) []v1.Descriptor {
	var plain, tuned []v1.Descriptor
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil:
			plain = append(plain, entry)
		case p.OS == "unknown": // An attestation.
		case p.OS+"/"+p.Architecture != hostPlatform:
			s.others[p.OS+"/"+p.Architecture] = true
		case p.Variant == "", p.Variant == "v1", p.Variant == "v8":
			plain = append(plain, entry)
		default:
			tuned = append(tuned, entry)
		}
	}
	if len(plain) > 0 {
		return plain
	}
	return tuned[:min(1, len(tuned))]
}

// only returns the image that was found, or says why there is not exactly one.
func (s *selection) only() (*source, error) {
	switch matches := slices.Collect(maps.Values(s.matches)); {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return nil, fault.Invalid("found %d images for %s; save or name just one", len(matches), hostPlatform)
	case len(s.others) > 0:
		return nil, fault.Invalid("the image is built for %.200s but this server runs %s; build or pull it with --platform %[2]s",
			strings.Join(slices.Sorted(maps.Keys(s.others)), ", "), hostPlatform)
	}
	return nil, fault.Invalid("found no container image in OCI or Docker schema 2 format")
}
