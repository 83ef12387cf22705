package depot

import (
	"slices"
	"sync"
)

// maxMemoRuns bounds what a store remembers, to about 40 MiB.
const maxMemoRuns = 1 << 19

// A memo says where an upload has put the bytes that its writer stamped. A stamp
// means nothing on another host or after a crash, so memos stay in memory.
type memo struct {
	parcel Ref
	stamps map[blockHash][2]int32 // a range of runs
	runs   []run
}

// recall returns no runs for an unknown stamp.
func (m *memo) recall(stamp blockHash) []run {
	span := m.stamps[stamp]
	return m.runs[span[0]:span[1]]
}

func (m *memo) note(stamp blockHash, runs []run) {
	if len(m.runs)+len(runs) > maxMemoRuns {
		return
	}
	if m.stamps == nil {
		m.stamps = map[blockHash][2]int32{}
	}
	m.stamps[stamp] = [2]int32{int32(len(m.runs)), int32(len(m.runs) + len(runs))}
	m.runs = append(m.runs, runs...)
}

// memos are those of recent uploads, in the order in which they are forgotten.
type memos struct {
	mu   sync.Mutex
	all  []*memo
	runs int
}

// of returns a parcel's memo, which may be empty. Few parcels are a base twice,
// so that memo becomes the first to go.
func (ms *memos) of(parcel Ref) *memo {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	i := slices.IndexFunc(ms.all, func(m *memo) bool { return m.parcel == parcel })
	if i < 0 {
		return &memo{}
	}
	m := ms.all[i]
	copy(ms.all[1:], ms.all[:i])
	ms.all[0] = m
	return m
}

func (ms *memos) add(m *memo) {
	const most = 4096
	if len(m.runs) == 0 {
		return
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.all = append(ms.all, m)
	for ms.runs += len(m.runs); ms.runs > maxMemoRuns || len(ms.all) > most; ms.all = slices.Delete(ms.all, 0, 1) {
		ms.runs -= len(ms.all[0].runs)
	}
}
