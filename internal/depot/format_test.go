package depot

import (
	"encoding/json/v2"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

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
