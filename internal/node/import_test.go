package node

import (
	"bytes"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/machine"
)

// The image's limits are reached by starting the count near them.
func TestLimitsOfAnImport(t *testing.T) {
	h, limits := newHost(t, fakeRuntime(t)), machine.Limits{MemoryBytes: 1 << 20}
	img, err := h.LoadImage(t.Context(), bytes.NewReader(imagetest.DockerArchive(t, imagetest.Image(t, v1.Config{}, imagetest.Tar(t, imagetest.File("a", "b"))))))
	require.NoError(t, err)
	require.NoError(t, h.Snapshot(h.newDisk(t, ""), "exported"))
	dir, err := h.Machines.NewCheckpoint("exported", h.Machines.Recipe(limits))
	require.NoError(t, err)
	require.NoError(t, scribble(filepath.Join(dir, "pages.img"), 0, 3<<20))
	var exported bytes.Buffer
	require.NoError(t, h.Export(t.Context(), Export{Holdings: Holdings{Volume: "exported", Checkpoint: "exported"}, ImageDigest: img.Digest}, &exported))

	try := func(i importer, diskBytes int64) (importer, error) {
		r, err := archive.NewReader(bytes.NewReader(exported.Bytes()))
		require.NoError(t, err)
		defer r.Close()
		name := ids.New("snp")
		i.node, i.archive, i.Holdings, i.Size = h.Node, r, Holdings{Volume: name, Checkpoint: name}, Size{limits, diskBytes}
		i.Admit = func(Imported) error { return nil }
		err = i.run(t.Context())
		return i, err
	}
	const ample = 1 << 30
	whole, err := try(importer{}, ample)
	require.NoError(t, err)
	for past := range int64(2) {
		_, bytesErr := try(importer{held: Imported{ImageBytes: 128<<30 - whole.held.ImageBytes + past}}, ample)
		_, filesErr := try(importer{imageSteps: 8_000_000 - whole.imageSteps + int(past)}, ample)
		_, memoryErr := try(importer{}, whole.held.MemoryBytes-2*limits.MemoryBytes-past)
		for cause, err := range map[string]error{"128 GiB": bytesErr, "too many files": filesErr, "processes=false": memoryErr} {
			if past == 0 {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, cause)
				require.True(t, fault.Is(err, apiv1.ErrTooLarge), err)
			}
		}
	}
}
