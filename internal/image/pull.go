package image

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	dialTimeout = 15 * time.Second
	// stallTimeout is how long a registry may send nothing.
	stallTimeout = 2 * time.Minute
)

// PullOptions are the optional parts of a Pull.
type PullOptions struct {
	// Username and Password are the only credentials that the pull uses.
	Username, Password string
	// Progress is called, never concurrently, as the layers' compressed bytes arrive.
	Progress func(done, total int64)
	// AllowAddr, if set, must accept every address that is dialled, for
	// redirects and tokens too. No proxy is used then, as it would hide them.
	AllowAddr func(netip.Addr) bool
}

// Pull stores the image that a registry has under reference for this host's platform.
func (s *Store) Pull(ctx context.Context, reference string, opts PullOptions) (Image, error) {
	ref, err := name.ParseReference(reference)
	if err != nil { // Not quoted, because a mistaken reference may hold a password.
		return Image{}, fault.Invalid("the image reference is not valid; write it in lower case as [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with no scheme or credentials")
	}
	connections := newTransport(opts.AllowAddr)
	defer connections.CloseIdleConnections()
	auth := authn.Anonymous
	if opts.Username != "" || opts.Password != "" {
		auth = &authn.Basic{Username: opts.Username, Password: opts.Password}
	}
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithTransport(connections), remote.WithUserAgent("amberbox"))
	if err != nil {
		return Image{}, err
	}
	p := &pull{PullOptions: opts, ctx: ctx, ref: ref, puller: puller}
	src, err := p.findImage()
	if err != nil {
		return Image{}, explain(ctx, err)
	}
	img, err := s.add(ctx, src)
	return img, explain(ctx, err)
}

// A pull reads one image from its registry.
type pull struct {
	PullOptions
	ctx    context.Context
	ref    name.Reference
	puller *remote.Puller

	done, total int64 // Bytes of layers. Both are zero until the image is found.
}

func (p *pull) findImage() (*source, error) {
	found := newSelection(p.locate)
	if err := found.offerManifest(p.manifest(p.ref)); err != nil {
		return nil, err
	}
	src, err := found.only()
	if err != nil {
		return nil, err
	}
	for _, layer := range src.layers {
		p.total += layer.size
	}
	return src, nil
}

func (p *pull) manifest(ref name.Reference) blob {
	return blob{open: func() (io.ReadCloser, error) {
		manifest, err := p.puller.Get(p.ctx, ref)
		if err != nil {
			return nil, p.translate(err)
		}
		return io.NopCloser(bytes.NewReader(manifest.Manifest)), nil
	}}
}

func (p *pull) locate(d v1.Descriptor) blob {
	ref := p.ref.Context().Digest(d.Digest.String())
	if d.MediaType.IsImage() || d.MediaType.IsIndex() {
		return p.manifest(ref)
	}
	return blob{d.Size, func() (io.ReadCloser, error) {
		layer, err := p.puller.Layer(p.ctx, ref)
		if err != nil {
			return nil, p.translate(err)
		}
		body, err := layer.Compressed()
		if err != nil {
			return nil, p.translate(err)
		}
		return download{body, p}, nil
	}}
}

// A download reports its progress, and its failures as the registry's.
type download struct {
	io.ReadCloser
	*pull
}

func (d download) Read(buf []byte) (int, error) {
	n, err := d.ReadCloser.Read(buf)
	if d.Progress != nil && d.total > 0 && n > 0 {
		d.done = min(d.done+int64(n), d.total)
		d.Progress(d.done, d.total)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.translate(err)
	}
	return n, err
}

// translate turns a failed exchange with the registry into a fault.
func (p *pull) translate(err error) error {
	if public := fault.Public(err); public != nil {
		return public
	}
	registry := p.ref.Context().RegistryStr()
	reply, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return fault.New(apiv1.ErrRuntime, "cannot pull from the registry %s: %.300s", registry, p.redact(err.Error()))
	}
	switch reply.StatusCode {
	case http.StatusNotFound:
		return fault.NotFound("the registry has no image %s; check its name and tag", p.ref.Name())
	case http.StatusUnauthorized, http.StatusForbidden:
		if p.Username == "" && p.Password == "" {
			return fault.New(apiv1.ErrForbidden, "image %s is private or does not exist; check its name, or pull it with a username and password", p.ref.Name())
		}
		return fault.New(apiv1.ErrForbidden, "the registry refused the credentials for %s; check the username, the password or token, and the image's name", p.ref.Name())
	case http.StatusTooManyRequests:
		return fault.New(apiv1.ErrRuntime, "the registry %s is limiting this server's pulls; try later, or pull with a username and password", registry)
	}
	return fault.New(apiv1.ErrRuntime, "the registry %s answered with status %d; try again later", registry, reply.StatusCode)
}

// redact removes the password from text that may quote the registry.
func (p *pull) redact(text string) string {
	if p.Password == "" {
		return text
	}
	basic := base64.StdEncoding.EncodeToString([]byte(p.Username + ":" + p.Password))
	return strings.NewReplacer(basic, "***", p.Password, "***").Replace(text)
}

// newTransport returns a transport that judges each address after resolving
// it and before connecting to it.
func newTransport(allow func(netip.Addr) bool) *http.Transport {
	dialer := &net.Dialer{Timeout: dialTimeout}
	t := remote.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return impatientConn{conn}, nil
	}
	if allow == nil {
		return t
	}
	t.Proxy = nil
	dialer.Control = func(_, address string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(address); err != nil || !allow(to.Addr().Unmap()) {
			return fault.New(apiv1.ErrForbidden, "the registry leads to an address that this account may not reach; use a public registry, or upload the image as an archive")
		}
		return nil
	}
	return t
}

// An impatientConn fails a read that stalls.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(buf []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(buf)
}
