package depot

import (
	"encoding/json/v2"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

var newFixture = flag.String("new-fixture", "", "first write this version's parcels to testdata/`NAME`.json")

// A fixture is a parcel and its base as one version stored them. It never changes.
type fixture struct {
	Cluster string
	Parcel  Ref
	Objects map[string][]byte
}

func TestEarlierVersionsParcelsOpen(t *testing.T) {
	kept, added := noise(1, 5000), noise(2, 100)
	if c := newCluster(t); *newFixture != "" {
		f := fixture{Cluster: c.id, Parcel: c.upload(c.upload(Ref{}, kept).Ref, kept, added).Ref, Objects: map[string][]byte{}}
		for _, o := range c.objects("") {
			content, err := c.bucket.get(t.Context(), o.name)
			require.NoError(t, err)
			f.Objects[o.name] = content
		}
		text, err := json.Marshal(f, json.Deterministic(true))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join("testdata", *newFixture+".json"), text, 0o644))
	}
	files, _ := filepath.Glob("testdata/*.json")
	require.NotEmpty(t, files)
	for _, file := range files {
		var f fixture
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &f))
		s, err := Open(s3.URL, f.Cluster, key)
		require.NoError(t, err)
		for name, content := range f.Objects {
			_, err := s.bucket.put(t.Context(), name, content)
			require.NoError(t, err)
		}
		c := cluster{t, s, f.Cluster}
		c.holds(f.Parcel, kept, added)
		c.holds(c.upload(f.Parcel, added, kept).Ref, added, kept)
	}
}
