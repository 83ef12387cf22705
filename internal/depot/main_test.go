package depot

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"io"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testbed/services"
)

var (
	s3  *services.S3
	key = bytes.Repeat([]byte{7}, keyBytes)
)

func TestMain(m *testing.M) {
	if flag.Parse(); flag.Lookup("test.fuzz").Value.String() != "" { // its workers need descriptors that Isolate does not pass on
		os.Exit(m.Run())
	}
	testbed.Isolate()
	var err error
	if s3, err = services.StartS3(services.Options{}); err != nil {
		panic(err)
	}
	if err := errors.Join(s3.Setenv(), flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "40"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	code := m.Run()
	if err := s3.Close(); err != nil {
		panic(err)
	}
	os.Exit(code)
}

// T is what testing and rapid have in common.
type T interface {
	require.TestingT
	Context() context.Context
}

// cluster is a store that no other test sees.
type cluster struct {
	T
	*Store
	id string
}

func newCluster(t T) cluster {
	id := rand.Text()
	s, err := Open(s3.URL, id, key)
	require.NoError(t, err)
	return cluster{t, s, id}
}

func noise(seed, n int) []byte {
	data := make([]byte, n)
	_, _ = mathrand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

type uploaded struct {
	Ref
	Receipt
}

// try uploads a stream with a cut after each of its pieces.
func (c cluster) try(ctx context.Context, base Ref, pieces ...[]byte) (uploaded, error) {
	id := "pcl_" + strings.ToLower(rand.Text())
	r, err := c.Upload(ctx, id, base, func(w *Writer) error {
		return w.Add("stream", func(s *Stream) error {
			for _, piece := range pieces {
				if _, err := s.Write(piece); err != nil {
					return err
				}
				s.Cut()
			}
			return nil
		})
	})
	return uploaded{Ref{id, r.Sum}, r}, err
}

func (c cluster) upload(base Ref, pieces ...[]byte) uploaded {
	u, err := c.try(c.Context(), base, pieces...)
	require.NoError(c, err)
	return u
}

func (c cluster) download(ref Ref) (data []byte, err error) {
	p, err := c.Fetch(c.Context(), ref)
	if err != nil {
		return nil, err
	}
	err = p.Read(c.Context(), "stream", func(r io.Reader) error {
		if data, err = io.ReadAll(r); err != nil {
			return errors.New("a decoder's own words")
		}
		return nil
	})
	return data, err
}

func (c cluster) holds(ref Ref, pieces ...[]byte) {
	data, err := c.download(ref)
	require.NoError(c, err)
	require.True(c, bytes.Equal(bytes.Join(pieces, nil), data), "other bytes came back")
}

func (c cluster) objects(prefix string) (all []object) {
	require.NoError(c, c.bucket.list(c.Context(), prefix, true, func(o object) { all = append(all, o) }))
	return all
}

// keepOnly collects as a cluster does, when u is the last parcel that it wants.
func (c cluster) keepOnly(u uploaded) {
	ids, err := c.List(c.Context())
	require.NoError(c, err)
	for _, id := range ids {
		if id != u.ID && !slices.Contains(u.Needs, id) {
			require.NoError(c, c.Remove(c.Context(), id))
		}
	}
}
