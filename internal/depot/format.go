package depot

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
)

const (
	format = 1

	// objectBytes is how much of a log each of its objects holds, but the last.
	objectBytes = 1 << 20
	// blockBytes is the size of a page, and the most that a block holds.
	blockBytes = 4096
	hashBytes  = 16
	// entryBytes is a block's size in the index log: its hash, and its length.
	entryBytes = hashBytes + 2
	saltBytes  = 12

	// maxNeeds bounds the other parcels that one reads.
	maxNeeds    = 64
	maxDepth    = 32
	maxLogBytes = 1 << 44
)

// head is the object that a parcel's upload writes last.
type head struct {
	Format int `json:"format"`
	// Sources are the parcels that the maps read, by rising number. The last is this one.
	Sources []source        `json:"sources"`
	Streams map[string]root `json:"streams"`
}

// source describes the logs of a parcel.
type source struct {
	// Number is one more than that of its base, so it means the same in all their maps.
	Number int64  `json:"n"`
	ID     string `json:"id"`
	Salt   []byte `json:"salt"`
	Bytes  int64  `json:"bytes"`
	Blocks int64  `json:"blocks"`
	// Live is how many of its Bytes the parcel with this head reads.
	Live int64 `json:"live"`
	// Tags is the sum of the tags of its data log's objects.
	Tags uint32 `json:"tags"`
}

// The kinds of a parcel's objects.
const (
	headKind  = "head"
	dataKind  = "data"
	indexKind = "index"
)

func (s *source) prefix(kind string) string { return fmt.Sprintf("%s/%x-%s", s.ID, s.Salt, kind) }

func (s *source) objectName(kind string, n int64) string {
	return fmt.Sprintf("%s-%d", s.prefix(kind), n)
}

// tag changes when an object is replaced, which a listing shows without reading it.
func (o object) tag() uint32 {
	sum := sha256.Sum256(fmt.Append(nil, o.name, " ", o.size, " ", o.etag))
	return binary.BigEndian.Uint32(sum[:])
}

// root leads to a stream. At depth 0 the runs of Map make up the stream itself,
// and at each greater depth they make up the map of the depth below.
type root struct {
	Depth int    `json:"depth,omitzero"`
	Map   []byte `json:"map"`
}

// run is a stretch of the data log of the source with that number.
type run struct{ number, offset, length int64 }

func (r run) appendTo(data []byte) []byte {
	for _, v := range [...]int64{r.number, r.offset, r.length} {
		data = binary.AppendUvarint(data, uint64(v))
	}
	return data
}

// sumOf returns a parcel's Sum: its salt, by which its head is found, and the hash of that.
func sumOf(salt, head []byte) string {
	sum := sha256.Sum256(head)
	return hex.EncodeToString(slices.Concat(salt, sum[:sha256.Size-saltBytes]))
}

var errNewer = errors.New("the parcel is of a newer release")

func malformed(what string) error { return fmt.Errorf("%w: %s is malformed", ErrCorrupt, what) }

func parseHead(data []byte) (*head, error) {
	var version struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &version) == nil && version.Format > format {
		return nil, fmt.Errorf("%w: it has format %d, and this one reads format %d; upgrade this node", errNewer, version.Format, format)
	}
	h := &head{}
	if json.Unmarshal(data, h) != nil || h.Format != format || len(h.Sources) == 0 || len(h.Sources) > maxNeeds+1 {
		return nil, malformed("a head")
	}
	last := int64(0)
	for _, s := range h.Sources {
		if s.Number <= last || s.Number > maxLogBytes || checkID(s.ID) != nil || len(s.Salt) != saltBytes ||
			s.Blocks < 0 || s.Blocks > s.Bytes || s.Bytes > maxLogBytes || s.Live < 0 || s.Live > s.Bytes {
			return nil, malformed("a source")
		}
		last = s.Number
	}
	for _, r := range h.Streams {
		if r.Depth < 0 || r.Depth > maxDepth {
			return nil, malformed("a stream")
		}
	}
	return h, nil
}

func (h *head) self() *source { return &h.Sources[len(h.Sources)-1] }

// source returns nil if there is none of that number.
func (h *head) source(number int64) *source {
	for i := range h.Sources {
		if h.Sources[i].Number == number {
			return &h.Sources[i]
		}
	}
	return nil
}

// parseMap returns runs that lie within the head's sources.
func (h *head) parseMap(data []byte) (runs []run, err error) {
	for len(data) > 0 {
		var r run
		for _, field := range [...]*int64{&r.number, &r.offset, &r.length} {
			v, n := binary.Uvarint(data)
			if n <= 0 || v > maxLogBytes {
				return nil, malformed("a map")
			}
			*field, data = int64(v), data[n:]
		}
		if s := h.source(r.number); s == nil || r.length == 0 || r.offset+r.length > s.Bytes {
			return nil, malformed("a run")
		}
		runs = append(runs, r)
	}
	return runs, nil
}

type blockHash [hashBytes]byte

// parseIndex reports the blocks of a source's index log.
func parseIndex(s *source, data []byte, found func(hash blockHash, length int64)) error {
	if int64(len(data)) != s.Blocks*entryBytes {
		return malformed("an index")
	}
	total := int64(0)
	for entry := range slices.Chunk(data, entryBytes) {
		length := int64(binary.BigEndian.Uint16(entry[hashBytes:]))
		if total += length; length == 0 || length > blockBytes {
			return malformed("a block")
		}
		found(blockHash(entry), length)
	}
	if total != s.Bytes {
		return malformed("an index")
	}
	return nil
}
