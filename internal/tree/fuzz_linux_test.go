package tree

import (
	"archive/tar"
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each line of the script is an entry's type, name and target, since a tar's
// checksums would keep the fuzzer out. Both ways to unpack stay in their folder.
func FuzzStage(f *testing.F) {
	f.Add("5 d\n0 d/a\n1 b d/a\n2 l d\n0 l/c\n1 d/a b")
	f.Add("2 l ../outside\n0 l/victim\n1 h l/victim")
	f.Add("2 l /\n5 l\n0 /victim")
	f.Fuzz(func(t *testing.T, script string) {
		if strings.Count(script, "..") > 2 { // so that even a failure stays in the test's folder
			return
		}
		top := t.TempDir() + "/a/b"
		outside := top + "/outside"
		near := strings.NewReplacer(" /", " "+outside+"/")
		var packed bytes.Buffer
		w := tar.NewWriter(&packed)
		for line := range strings.SplitSeq(near.Replace(script), "\n") {
			if words := strings.Split(line+"  ", " "); words[0] != "" {
				_ = w.WriteHeader(&tar.Header{Typeflag: words[0][0], Name: words[1], Linkname: words[2], Mode: 0o777})
			}
		}
		_ = w.Close() // a refused header leaves a shorter archive
		_ = unpackBeside(t, outside, packed.Bytes())
		before := describe(t, outside)
		require.NoError(t, os.Mkdir(top+"/staged", 0o700))
		_, _ = unpackStaged(t, packed.Bytes(), top+"/staged", Owner{})
		require.Equal(t, before, describe(t, outside))
	})
}
