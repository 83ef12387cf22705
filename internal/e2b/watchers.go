package e2b

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
)

const (
	// A watcher ends when it has not been polled for this long, or holds this much.
	watcherPatience = 10 * time.Minute
	maxWatcherBytes = 1 << 20
	// changeBytes is what a change costs in memory beyond its encoding.
	changeBytes = 100
)

// watcherKey keeps a watcher from all but its own sandbox's tokens.
type watcherKey struct{ sandbox, id string }

// A watcher is a watch whose changes wait to be polled.
type watcher struct {
	stop    func()
	neglect *time.Timer

	mu      sync.Mutex
	changes []*Change
	bytes   int
	// ended says why no more changes will come.
	ended error
}

func (g guest) createWatcher(ctx context.Context, req *WatchRequest) (*Watcher, error) {
	key := watcherKey{g.id, ids.New("wat")}
	life, cancel := context.WithCancel(context.Background())
	w := &watcher{stop: func() {
		cancel()
		g.watchers.Delete(key)
	}}
	started := make(chan error, 2) // the start, and then the end
	go func() {
		err := g.watchDir(life, req, func(reply *WatchReply) error {
			if reply.Start == nil {
				return w.add(reply.Filesystem)
			}
			started <- nil
			return nil
		})
		w.mu.Lock()
		defer w.mu.Unlock()
		w.ended = err
		started <- err
	}()
	defer context.AfterFunc(ctx, cancel)()
	if err := <-started; err != nil {
		cancel()
		return nil, err
	}
	w.neglect = time.AfterFunc(watcherPatience, w.stop)
	g.watchers.Store(key, w)
	return &Watcher{WatcherId: key.id}, nil
}

func (w *watcher) add(change *Change) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bytes += proto.Size(change) + changeBytes; w.bytes > maxWatcherBytes {
		w.changes = nil
		return errOverflow
	}
	w.changes = append(w.changes, change)
	return nil
}

func (g guest) findWatcher(id string) (*watcher, error) {
	w, ok := g.watchers.Load(watcherKey{g.id, id})
	if !ok {
		return nil, fault.NotFound("watcher %.40q not found: it was removed, or not polled for %v, or the server has restarted", id, watcherPatience)
	}
	return w.(*watcher), nil
}

func (g guest) pollWatcher(_ context.Context, req *Watcher) (*ChangeList, error) {
	w, err := g.findWatcher(req.WatcherId)
	if err != nil {
		return nil, err
	}
	w.neglect.Reset(watcherPatience)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.changes) == 0 {
		return &ChangeList{}, w.ended
	}
	list := &ChangeList{Events: w.changes}
	w.changes, w.bytes = nil, 0
	return list, nil
}

func (g guest) removeWatcher(_ context.Context, req *Watcher) (*Empty, error) {
	w, err := g.findWatcher(req.WatcherId)
	if err == nil {
		w.neglect.Stop()
		w.stop()
	}
	return &Empty{}, err
}
