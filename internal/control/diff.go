package control

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
)

// DiffSnapshot returns the paths in which a snapshot differs from its parent,
// or from what q names.
func (m *Manager) DiffSnapshot(ctx context.Context, c Caller, ref string, q apiv1.DiffQuery) (apiv1.Diff, error) {
	return m.diff(ctx, c, q, func(r *reading) (specimen, error) { return r.snapshot(ref, false) })
}

// DiffSandbox returns the paths in which a sandbox's disk now differs from its
// last snapshot, or from what q names. It wakes nothing.
func (m *Manager) DiffSandbox(ctx context.Context, c Caller, id string, q apiv1.DiffQuery) (apiv1.Diff, error) {
	return m.diff(ctx, c, q, func(r *reading) (specimen, error) { return r.sandbox(id) })
}

func (m *Manager) diff(ctx context.Context, c Caller, q apiv1.DiffQuery, subject func(*reading) (specimen, error)) (apiv1.Diff, error) {
	after, err := base64.RawURLEncoding.DecodeString(q.StartingAfter)
	if err != nil || len(after) > 0 && !strings.HasPrefix(string(after), "/") {
		return apiv1.Diff{}, fault.Invalid("starting_after %.100q is not a cursor; pass the next_cursor of the previous page", q.StartingAfter)
	}
	r, err := m.beginReading(ctx, c)
	if err != nil {
		return apiv1.Diff{}, err
	}
	defer r.end()
	to, err := subject(r)
	if err != nil {
		return apiv1.Diff{}, err
	}
	from, err := r.baseline(to, q.Against)
	if err != nil {
		return apiv1.Diff{}, err
	}
	if from.ImageDigest != to.ImageDigest {
		return apiv1.Diff{}, fault.New(apiv1.ErrConflict, "%s and %s have different images, so they cannot be compared", to.id, from.id)
	}

	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	limit := cmp.Or(q.Limit, apiv1.MaxDiffLimit)
	changes, err := m.node.Diff(ctx, node.Comparison{Image: to.ImageDigest, From: from.Volume, To: to.Volume, After: string(after), Limit: limit + 1})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fault.New(apiv1.ErrTooLarge, "the comparison took over %s; ask for a smaller limit", operationTimeout)
	}
	diff := apiv1.Diff{Object: "diff", ID: to.id, Against: from.id, Data: changes, HasMore: len(changes) > limit}
	if diff.HasMore {
		diff.Data = changes[:limit]
		diff.NextCursor = new(base64.RawURLEncoding.EncodeToString([]byte(changes[limit-1].ExactPath())))
	}
	return diff, err
}

// baseline returns what to is compared with.
func (r *reading) baseline(to specimen, against string) (specimen, error) {
	switch {
	case against == apiv1.AgainstImage, against == "" && to.parent == "":
		return specimen{Heritage: to.Heritage, id: apiv1.AgainstImage}, nil
	case ids.Has("sbx", against):
		return r.sandbox(against)
	case against != "":
		return r.snapshot(against, false)
	}
	parent, err := r.snapshot(to.parent, false)
	for _, gone := range []string{apiv1.ErrNotFound, apiv1.ErrInvalidState, apiv1.ErrSnapshotExpired, apiv1.ErrSnapshotFailed} {
		if fault.Is(err, gone) {
			return parent, fault.New(apiv1.ErrInvalidState, "the snapshot before %s, %s, is gone; set against to another snapshot, or to %s", to.id, to.parent, apiv1.AgainstImage)
		}
	}
	return parent, err
}
