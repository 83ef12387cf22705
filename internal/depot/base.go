package depot

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"
)

// maxWaste is how many times its live bytes a source may hold. Sending those
// again then costs a fifth of what has changed in it.
const maxWaste = 6

// stock is the blocks that an upload may reuse. They are numbered through all its sources.
type stock struct {
	sources []stocked
	hashes  []blockHash
	ends    []int64 // of each block, in its source's data log
	used    []bool
	// table finds a block by its hash. It holds numbers from 1, in half the memory of a map.
	table []uint32
}

type stocked struct {
	source
	first int // its first block
}

// worthKeeping returns the sources of a base that a parcel on it may read, so
// that no chain pins much that is dead, or is spread over many parcels.
func worthKeeping(base *head) []source {
	sources := slices.DeleteFunc(slices.Clone(base.Sources), func(s source) bool { return s.Live == 0 || s.Live*maxWaste < s.Bytes })
	if len(sources) > maxNeeds {
		slices.SortStableFunc(sources, func(a, b source) int { return cmp.Compare(b.Live, a.Live) })
		sources = sources[:maxNeeds/2]
		slices.SortFunc(sources, func(a, b source) int { return cmp.Compare(a.Number, b.Number) })
	}
	return sources
}

// takeStock reads the indexes of sources, and passes over the damaged ones.
func (s *Store) takeStock(ctx context.Context, sources []source) (*stock, error) {
	indexes := make([][]byte, len(sources))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallel)
	for i := range sources {
		reads.Go(func() (err error) {
			if indexes[i], err = s.soundIndex(ctx, &sources[i]); errors.Is(err, ErrCorrupt) {
				indexes[i], err = nil, nil
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}

	blocks := 0
	for _, index := range indexes {
		blocks += len(index) / entryBytes
	}
	k := &stock{hashes: make([]blockHash, 0, blocks), ends: make([]int64, 0, blocks), used: make([]bool, blocks), table: make([]uint32, blocks*3/2+1)}
	for i, from := range sources {
		if indexes[i] == nil {
			continue
		}
		from.Live = 0
		k.sources = append(k.sources, stocked{from, len(k.hashes)})
		end := int64(0)
		if err := parseIndex(&from, indexes[i], func(hash blockHash, length int64) {
			end += length
			k.hashes, k.ends = append(k.hashes, hash), append(k.ends, end)
			if slot := k.slot(hash); *slot == 0 {
				*slot = uint32(len(k.hashes))
			}
		}); err != nil {
			return nil, err
		}
		indexes[i] = nil
	}
	return k, nil
}

// soundIndex returns the index of a source whose data the store lists as it was written.
func (s *Store) soundIndex(ctx context.Context, from *source) ([]byte, error) {
	var tags uint32
	if err := s.bucket.list(ctx, from.prefix(dataKind), true, func(o object) { tags += o.tag() }); err != nil {
		return nil, err
	}
	if tags != from.Tags {
		return nil, ErrCorrupt
	}
	return s.readIndex(ctx, from)
}

// slot returns the place in the table that has the hash, or else is free for it.
func (k *stock) slot(hash blockHash) *uint32 {
	for i := binary.LittleEndian.Uint64(hash[:]); ; i++ {
		if slot := &k.table[i%uint64(len(k.table))]; *slot == 0 || k.hashes[*slot-1] == hash {
			return slot
		}
	}
}

// find returns a block with that hash, or -1. Among equals it prefers the
// expected one, which keeps a run whole.
func (k *stock) find(hash blockHash, expected int) int {
	if expected < len(k.hashes) && k.hashes[expected] == hash {
		return expected
	}
	return int(*k.slot(hash)) - 1
}

// locate returns where a block is.
func (k *stock) locate(block int) (*stocked, run) {
	from := &k.sources[sort.Search(len(k.sources), func(i int) bool { return k.sources[i].first > block })-1]
	start := int64(0)
	if block > from.first {
		start = k.ends[block-1]
	}
	return from, run{from.Number, start, k.ends[block] - start}
}

// blocksOf appends the blocks of a run, or reports that its source is not in stock.
func (k *stock) blocksOf(blocks []int, r run) ([]int, bool) {
	i := slices.IndexFunc(k.sources, func(s stocked) bool { return s.Number == r.number })
	if i < 0 {
		return nil, false
	}
	from := &k.sources[i]
	ends := k.ends[from.first:][:from.Blocks]
	for n, _ := slices.BinarySearch(ends, r.offset+1); n < len(ends) && ends[n] <= r.offset+r.length; n++ {
		blocks = append(blocks, from.first+n)
	}
	return blocks, true
}
