package depot

import (
	"encoding/json/v2"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLimitsOfAHead(t *testing.T) {
	for limit, change := range map[int]func(h *head, n int){
		64: func(h *head, n int) {
			for i := range int64(n) {
				h.Sources = append(h.Sources, source{Number: i + 2, ID: "a", Salt: make([]byte, saltBytes)})
			}
		},
		32:      func(h *head, n int) { h.Streams = map[string]root{"disk": {Depth: n}} },
		1 << 44: func(h *head, n int) { h.Sources[0].Bytes = int64(n) },
	} {
		for _, n := range []int{limit, limit + 1} {
			h := head{Format: format, Sources: []source{{Number: 1, ID: "a", Salt: make([]byte, saltBytes)}}}
			change(&h, n)
			data, err := json.Marshal(h)
			require.NoError(t, err)
			_, err = parseHead(data)
			require.Equal(t, n > limit, errors.Is(err, ErrCorrupt), "%d: %v", n, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	sound, err := json.Marshal(head{
		Format:  format,
		Sources: []source{{Number: 1, ID: "a", Salt: make([]byte, saltBytes), Bytes: 100, Blocks: 1, Live: 100}},
		Streams: map[string]root{"disk": {Map: run{1, 10, 90}.appendTo(nil)}},
	})
	require.NoError(f, err)
	f.Add(sound, run{1, 0, 100}.appendTo(nil), append(make([]byte, entryBytes-1), 100))
	f.Add([]byte(`{"format":2}`), []byte{}, []byte{})
	f.Fuzz(func(t *testing.T, data, encodedMap, index []byte) {
		h, err := parseHead(data)
		if err != nil {
			require.NotEqual(t, errors.Is(err, ErrCorrupt), errors.Is(err, errNewer))
			return
		}
		require.LessOrEqual(t, len(worthKeeping(h)), maxNeeds)
		runs, _ := h.parseMap(encodedMap)
		for _, r := range runs {
			require.True(t, r.offset >= 0 && r.length > 0 && r.offset+r.length <= h.source(r.number).Bytes)
		}
		total := int64(0)
		if parseIndex(h.self(), index, func(_ blockHash, length int64) { total += length }) == nil {
			require.Equal(t, h.self().Bytes, total)
		}
	})
}

func FuzzAddress(f *testing.F) {
	f.Add("s3://bucket/a/../b?endpoint=https://s3.example.com:8333&region=eu-west-1")
	f.Add("s3://key:canary@bucket")
	f.Fuzz(func(t *testing.T, address string) {
		b, err := openBucket(address, "cluster") // which dials nothing
		if err != nil {
			require.NotContains(t, err.Error(), "canary")
			return
		}
		require.Regexp(t, `^((?s:[^/].*)/)?cluster/$`, b.prefix)
	})
}
