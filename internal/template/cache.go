package template

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const (
	// cachePrefix and a step's key make the name of its snapshot.
	cachePrefix = ".build-"
	// passingName is that of a snapshot which only carries a disk to the next sandbox.
	passingName = cachePrefix + "step"

	cacheLifetime   = 7 * 24 * time.Hour
	passingLifetime = time.Hour
	// cacheMargin is the life that a cached step must have left to be started from.
	cacheMargin = time.Minute

	// roomySnapshots is how many snapshots a plan must keep to spare some.
	roomySnapshots = 100

	// A plan may refuse a capture only because another is in flight.
	captureTries = 5
	capturePause = 200 * time.Millisecond
)

var available = []string{apiv1.SnapshotAvailable}

// IsStep reports whether a snapshot is a step of a build.
func IsStep(s apiv1.Snapshot) bool { return s.Name != nil && strings.HasPrefix(*s.Name, cachePrefix) }

func roomy(plan apiv1.Plan) bool { return plan.Snapshots == 0 || plan.Snapshots >= roomySnapshots }

// resume makes the next sandbox start from the last step that is cached, and
// returns how many steps that saves.
func (b *builder) resume(ctx context.Context, steps []step) (int, error) {
	if b.NoCache || !b.caching {
		return 0, nil
	}
	for i, step := range slices.Backward(steps) {
		s, err := b.newest(ctx, apiv1.SnapshotFilter{Name: cachePrefix + step.key, Status: available})
		if err != nil {
			return 0, err
		}
		if s != nil && (s.ExpiresAt == nil || s.ExpiresAt.After(b.now().Add(cacheMargin))) {
			b.snapshot = s.ID
			return i + 1, nil
		}
	}
	return 0, nil
}

// keep makes the next sandbox start from the disk of this one, and caches that under key.
func (b *builder) keep(ctx context.Context, sandboxID, key string) error {
	s, err := b.capture(ctx, sandboxID, func() apiv1.CreateSnapshot {
		if b.caching {
			return apiv1.CreateSnapshot{Name: cachePrefix + key, ExpiresAt: b.expiry(cacheLifetime)}
		}
		return apiv1.CreateSnapshot{Name: passingName, ExpiresAt: b.expiry(passingLifetime)}
	})
	if err == nil {
		b.snapshot, b.passing = s.ID, !b.caching
	}
	return err
}

// dropPassing deletes the last step's snapshot unless it is cached.
func (b *builder) dropPassing(ctx context.Context) {
	if b.passing {
		b.passing = false
		// If this fails, it expires soon.
		_, _ = settle(ctx, func(ctx context.Context) (*apiv1.Snapshot, error) { return b.api.DeleteSnapshot(ctx, b.snapshot) })
	}
}

// capture takes the snapshot that describe gives. If the account has no room,
// the build stops caching, and cached steps make way, oldest first.
func (b *builder) capture(ctx context.Context, sandboxID string, describe func() apiv1.CreateSnapshot) (*apiv1.Snapshot, error) {
	var spare []apiv1.Snapshot
	for try := 1; ; try++ {
		s, err := settle(ctx, func(ctx context.Context) (*apiv1.Snapshot, error) {
			return b.api.CreateSnapshot(ctx, sandboxID, describe())
		})
		switch limited := client.IsType(err, apiv1.ErrLimitExceeded); {
		case !limited && !client.IsType(err, apiv1.ErrDiskFull), ctx.Err() != nil:
			return s, err
		case limited && b.limits.CapturesInFlight > 0 && try < captureTries:
			time.Sleep(capturePause)
			continue
		case spare == nil:
			all, _ := client.Collect(b.api.Snapshots(ctx, apiv1.SnapshotFilter{GroupID: b.Group, Status: available}))
			spare = slices.DeleteFunc(all, func(s apiv1.Snapshot) bool { return !IsStep(s) || *s.Name == passingName })
		}
		if len(spare) == 0 {
			return nil, err
		}
		if b.caching {
			b.caching = false
			b.Notef("There is no room for more snapshots, so the build goes on without caching.")
		}
		if _, err := b.api.DeleteSnapshot(ctx, spare[len(spare)-1].ID); err != nil {
			return nil, err
		}
		spare = spare[:len(spare)-1]
	}
}

// now returns the server's time, or a little less.
func (b *builder) now() time.Time { return time.Now().Add(b.skew) }

// expiry returns the end of a life, or of as much of it as the plan allows. A life of 0 has no end.
func (b *builder) expiry(life time.Duration) apiv1.Expiry {
	if most := time.Duration(b.limits.MaxExpirySeconds) * time.Second; most > 0 && (life == 0 || life > most) {
		life = most
	}
	if life == 0 {
		return apiv1.Never()
	}
	return apiv1.ExpiresAt(b.now().Add(life))
}
