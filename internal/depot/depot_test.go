package depot

import (
	"bytes"
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestEveryParcelOfAChainComesBackFromWhatItNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		piece := rapid.Custom(func(t *rapid.T) []byte {
			size := rapid.SampledFrom([]int{0, 1, 100, blockBytes, blockBytes + 1, 5 * blockBytes, objectBytes / 2}).Draw(t, "size")
			if seed := rapid.IntRange(0, 9).Draw(t, "seed"); seed > 0 {
				return noise(seed, size)
			}
			return make([]byte, size)
		})
		var pieces [][]byte
		var last uploaded
		for range rapid.IntRange(1, 5).Draw(t, "parcels") {
			from := rapid.IntRange(0, len(pieces)).Draw(t, "from")
			to := rapid.IntRange(from, len(pieces)).Draw(t, "to")
			pieces = slices.Replace(pieces, from, to, rapid.SliceOfN(piece, 0, 40).Draw(t, "pieces")...)
			if rapid.Bool().Draw(t, "shuffle") {
				pieces = rapid.Permutation(pieces).Draw(t, "order")
			}
			next := c.upload(last.Ref, pieces...)
			require.Subset(t, append(last.Needs, last.ID), next.Needs)
			c.keepOnly(next)
			c.holds(next.Ref, pieces...)
			last = next
		}
	})
}

func TestScatteredPagesCostLittleMoreThanThemselves(t *testing.T) {
	c, data := newCluster(t), noise(0, 16<<20)
	last := c.upload(Ref{}, data)
	for round, pages := range []int{4, 1000, 8, 8} {
		for i := range pages {
			page := (round + i*1237) % (len(data) / blockBytes)
			copy(data[page*blockBytes:], noise(1+round*1000+i, blockBytes))
		}
		before := c.Sent()
		last = c.upload(last.Ref, data)
		assert.LessOrEqual(t, last.Bytes, int64(pages*blockBytes*12/10), "round %d", round)
		assert.Equal(t, c.Sent()-before, last.Bytes)
	}
	c.holds(last.Ref, data)
}

func TestALongChainNeedsFewParcels(t *testing.T) {
	c := newCluster(t)
	var pieces [][]byte
	var last uploaded
	// The parcels of one that has reached the limit, without the time that it takes to get there.
	full := &head{}
	for n := range int64(maxNeeds + 1) {
		full.Sources = append(full.Sources, source{Number: n + 1, Bytes: 100 + n, Live: 100 + n})
	}
	assert.Equal(t, full.Sources[maxNeeds/2+1:], worthKeeping(full))

	length := 300
	if testing.Short() {
		length = 12
	}
	for i := range length {
		pieces = append(pieces, noise(i, 1000))
		last = c.upload(last.Ref, pieces...)
		require.LessOrEqual(t, len(last.Needs), maxNeeds)
	}
	c.keepOnly(last)
	c.holds(last.Ref, pieces...)
}

func TestAParcelThatIsMostlyDeadIsLetGo(t *testing.T) {
	c, kept := newCluster(t), noise(1, 20_000)
	first := c.upload(Ref{}, kept, noise(2, 200_000))
	second := c.upload(first.Ref, kept)
	assert.Equal(t, []string{first.ID}, second.Needs)
	third := c.upload(second.Ref, kept)
	assert.Empty(t, third.Needs)
	c.keepOnly(third)
	c.holds(third.Ref, kept)
}

func TestAStampSparesAReadOnlyWhileItsBytesAreInStock(t *testing.T) {
	c, data := newCluster(t), noise(1, 3*blockBytes+1)
	upload := func(id string, base Ref, stamp string) (_ Ref, read bool) {
		r, err := c.Upload(t.Context(), id, base, func(w *Writer) error {
			return w.Add("stream", func(s *Stream) error {
				return s.Recall([]byte(stamp), func() (err error) {
					_, err = s.Write(data)
					read = true
					return err
				})
			})
		})
		require.NoError(t, err)
		c.holds(Ref{id, r.Sum}, data)
		return Ref{id, r.Sum}, read
	}
	first, _ := upload("first", Ref{}, "same")
	second, read := upload("second", first, "same")
	assert.False(t, read)
	_, read = upload("restamped", second, "other")
	assert.True(t, read)
	require.NoError(t, c.Remove(t.Context(), first.ID))
	_, read = upload("bereft", second, "same")
	assert.True(t, read)
}

func TestScatteredBlocksAreSentAgainBeforeTheySlowADownload(t *testing.T) {
	const objects = windowObjects + 4
	c := newCluster(t)
	block := func(object, n int) []byte { return append(noise(object*256+n, 8), make([]byte, blockBytes-8)...) }
	base, err := c.Upload(t.Context(), "base", Ref{}, func(w *Writer) error {
		return w.Add("stream", func(s *Stream) (err error) {
			for i := 0; i < objects*256 && err == nil; i++ {
				_, err = s.Write(block(i/256, i%256))
			}
			return err
		})
	})
	require.NoError(t, err)
	var across [][]byte // each is in the object that a download has just let go of
	for i := range 4 * objects {
		across = append(across, block(i%objects, i/objects))
	}
	u := c.upload(Ref{"base", base.Sum}, across...)
	require.Equal(t, []string{"base"}, u.Needs)

	c.holds(u.Ref, across...)

	h, err := c.readHead(t.Context(), u.Ref)
	require.NoError(t, err)
	assert.Greater(t, h.self().Bytes, int64(blockBytes), "all is reused, so each block costs a download an object")
}

func TestDamageToAnyObjectIsFound(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	old, added := noise(1, objectBytes+5000), noise(2, 5000)
	base := c.upload(Ref{}, old)
	u := c.upload(base.Ref, old, added)
	objects := append(c.objects(u.ID), c.objects(base.ID)...)
	require.Len(t, objects, 7)

	for i, o := range objects {
		sound, err := c.bucket.get(ctx, o.name)
		require.NoError(t, err)
		other, err := c.bucket.get(ctx, objects[(i+1)%len(objects)].name)
		require.NoError(t, err)
		flipped := slices.Clone(sound)
		flipped[len(flipped)/2] ^= 1
		for harm, content := range map[string][]byte{"flipped": flipped, "truncated": sound[:len(sound)-1], "emptied": {}, "swapped": other, "removed": nil} {
			if content == nil {
				err = c.bucket.remove(ctx, []string{o.name})
			} else {
				_, err = c.bucket.put(ctx, o.name, content)
			}
			require.NoError(t, err)
			owner := u.Ref
			if strings.HasPrefix(o.name, base.ID) {
				owner = base.Ref
			}
			_, err = c.download(owner)
			require.ErrorIs(t, err, ErrCorrupt, "%s %s", harm, o.name)
			if owner == base.Ref && strings.Contains(o.name, dataKind) {
				_, err = c.download(u.Ref)
				require.ErrorIs(t, err, ErrCorrupt, "%s %s", harm, o.name)
			}
			if harm == "flipped" || harm == "removed" {
				assert.NotContains(t, c.upload(owner, old, added).Needs, owner.ID, "%s %s is built on", harm, o.name)
			}
		}
		_, err = c.bucket.put(ctx, o.name, sound)
		require.NoError(t, err)
	}
	c.holds(u.Ref, old, added)
}

func TestObjectsAreSealed(t *testing.T) {
	c, secret := newCluster(t), noise(1, 64)
	u, other := c.upload(Ref{}, secret), c.upload(Ref{}, secret)
	for _, o := range c.objects("") {
		data, err := c.bucket.get(t.Context(), o.name)
		require.NoError(t, err)
		assert.False(t, bytes.Contains(data, secret))
	}
	for _, ref := range []Ref{{u.ID, other.Ref.Sum}, {u.ID, u.Ref.Sum[:2*saltBytes] + other.Ref.Sum[2*saltBytes:]}, {u.ID, ""}} {
		_, err := c.download(ref)
		assert.ErrorIs(t, err, ErrCorrupt)
	}
	var err error
	c.Store, err = Open(s3.URL, c.id, noise(2, keyBytes))
	require.NoError(t, err)
	_, err = c.download(u.Ref)
	assert.ErrorIs(t, err, ErrCorrupt)
}

func TestParcelsAreListedUntilTheyAreRemoved(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	require.NoError(t, c.Check(ctx))
	assert.Empty(t, c.objects(""))
	a, b := c.upload(Ref{}, []byte("a")), c.upload(Ref{}, []byte("b"))
	newCluster(t).upload(Ref{}, []byte("another cluster's"))
	listed := func(want ...string) {
		ids, err := c.List(ctx)
		require.NoError(t, err)
		assert.ElementsMatch(t, want, ids)
	}
	require.NoError(t, c.Remove(ctx, a.ID[:len(a.ID)-1]))
	require.Error(t, c.Remove(ctx, ""))
	listed(a.ID, b.ID)
	for range 2 {
		require.NoError(t, c.Remove(ctx, a.ID))
		listed(b.ID)
	}
}

func TestListingsGoOnPastTheirFirstPage(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	c.bucket.pageKeys = 3
	data := make([]byte, 7*objectBytes)
	large := c.upload(Ref{}, data)
	again := c.upload(large.Ref, data)
	assert.Equal(t, []string{large.ID}, again.Needs)
	want := []string{again.ID}
	for range 8 {
		want = append(want, c.upload(Ref{}).ID)
	}
	require.NoError(t, c.Remove(ctx, large.ID))
	ids, err := c.List(ctx)
	require.NoError(t, err)
	assert.ElementsMatch(t, want, ids)
}

func TestAStoreThatIsDownIsUnavailable(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	u := c.upload(Ref{}, []byte("kept"))
	s3.Stop()
	calls := []func() error{
		func() error { return c.Check(ctx) },
		func() error { return c.Remove(ctx, u.ID) },
		func() error { _, err := c.List(ctx); return err },
		func() error { _, err := c.download(u.Ref); return err },
		func() error { _, err := c.try(ctx, u.Ref, []byte("new")); return err },
		func() error { _, err := c.try(ctx, Ref{}, make([]byte, 3*objectBytes)); return err },
	}
	errs := make(chan error)
	for _, call := range calls {
		go func() { errs <- call() }()
	}
	for range calls {
		assert.ErrorIs(t, <-errs, ErrUnavailable)
	}
	require.NoError(t, s3.Start())
	c.holds(u.Ref, []byte("kept"))
}

func TestASilentStoreIsGivenUp(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	s, err := Open("s3://bucket?endpoint=http://"+silent.Addr().String(), "c", key)
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = cluster{t, s, ""}.try(ctx, Ref{}, []byte("data"))
	require.ErrorIs(t, err, context.DeadlineExceeded)

	s.bucket.patience = 20 * time.Millisecond
	require.ErrorIs(t, s.Check(t.Context()), ErrUnavailable)
	_, err = s.List(t.Context())
	require.ErrorIs(t, err, ErrUnavailable)
}

func TestWrongSettingsAreExplainedWithoutSecrets(t *testing.T) {
	for url, want := range map[string]string{
		"https://hush/bucket":                            "not a URL such as s3://",
		"s3://id:hush@bucket":                            "no credentials",
		"s3://host:8333/hush":                            "name of a bucket",
		"s3://bucket?secret=hush":                        "takes only",
		"s3://bucket?endpoint=http://id:hush@127.0.0.1":  "endpoint is not",
		"s3://bucket?endpoint=http://127.0.0.1:1/hush/x": "endpoint is not",
	} {
		_, err := Open(url, "c", key)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hush")
	}

	t.Setenv("AWS_SECRET_ACCESS_KEY", "hush"+os.Getenv("AWS_SECRET_ACCESS_KEY"))
	err := newCluster(t).Check(t.Context())
	require.ErrorContains(t, err, "check the credentials")
	assert.NotContains(t, err.Error(), "hush")
}

func TestAMissingBucketIsNotCorruption(t *testing.T) {
	u := newCluster(t).upload(Ref{}, []byte("a"))
	s, err := Open(strings.Replace(s3.URL, "s3://", "s3://no-", 1), "c", key)
	require.NoError(t, err)
	_, err = s.Fetch(t.Context(), u.Ref)
	require.ErrorContains(t, err, "bucket does not exist")
	assert.NotErrorIs(t, err, ErrCorrupt)
	assert.ErrorContains(t, s.Check(t.Context()), "bucket does not exist")
}
