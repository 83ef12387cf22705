package control

import "sync"

// locks has a read-write lock for every id, held in memory only while in use.
// A sandbox's lock is taken before a snapshot's, unless nobody else can know
// the sandbox yet.
type locks struct {
	mu   sync.Mutex
	used map[string]*lock
}

type lock struct {
	sync.RWMutex
	users int
}

// hold takes id's lock alone, to change what it names.
func (l *locks) hold(id string) (release func()) {
	return l.take(id, (*lock).Lock, (*lock).Unlock)
}

// share takes id's lock with others, to keep what it names as it is.
func (l *locks) share(id string) (release func()) {
	return l.take(id, (*lock).RLock, (*lock).RUnlock)
}

func (l *locks) take(id string, enter, leave func(*lock)) func() {
	l.mu.Lock()
	if l.used == nil {
		l.used = map[string]*lock{}
	}
	if l.used[id] == nil {
		l.used[id] = &lock{}
	}
	k := l.used[id]
	k.users++
	l.mu.Unlock()

	enter(k)
	return sync.OnceFunc(func() {
		leave(k)
		l.mu.Lock()
		defer l.mu.Unlock()
		if k.users--; k.users == 0 {
			delete(l.used, id)
		}
	})
}
