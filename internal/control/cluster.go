package control

import (
	"context"
	"errors"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// Cluster is what a Manager needs to be one of several.
type Cluster struct {
	Peers Peers

	// These are a node's.
	Self    string // its id
	Shipper Shipper

	// These are a replica's.
	Objects      Objects
	CollectEvery time.Duration
}

// Peers are the cluster's nodes.
type Peers interface {
	// Send has a node's manager Run an errand.
	Send(ctx context.Context, node string, e Errand) (result string, _ error)
	// Place returns the node that suits a wish best, or ErrNoNode.
	Place(Wish) (node string, _ error)
}

// Shipper is a node's way to the object store. See node.Node for what each method promises.
type Shipper interface {
	Upload(context.Context, node.Upload) (depot.Receipt, error)
	Download(context.Context, node.Download) error
	Has(volume string) bool
	Volumes() ([]string, error)
	UploadShared(ctx context.Context, id, name string) (depot.Receipt, error)
	DownloadShared(ctx context.Context, from depot.Ref, name string) error
	HasShared(name string) bool
	Requirements(checkpoint string) (runtime string, cpu []string, err error)
	Free() (memory, disk int64)
}

// Objects is the object store, as a list of parcels.
type Objects interface {
	List(context.Context) ([]string, error)
	Remove(ctx context.Context, parcel string) error
}

var (
	// ErrNoNode refuses work that no node can take.
	ErrNoNode = fault.New(apiv1.ErrNoCapacity, "no node can take this now: each is lost, draining, short of memory or disk, or lacks a CPU feature that it needs; try again later")
	errMoved  = fault.New(apiv1.ErrNoCapacity, "the sandbox is moving to another node, or its node does not answer; try again in a moment")
)

// unlessMoved drops the error of work that has become another node's.
func unlessMoved(err error) error {
	if errors.Is(err, errMoved) {
		return nil
	}
	return err
}

// own reads a sandbox whose lock is held or shared, unless it lives on elsewhere.
func (m *Manager) own(id string) (store.Sandbox, error) {
	sb, err := store.Sandboxes.Get(m.db, id)
	if err == nil && sb.Node != m.self && !ended(sb) {
		err = errMoved
	}
	return sb, err
}

// awaitOthers waits for what another node does, whose locks cannot be seen from here.
func (m *Manager) awaitOthers(check func() (done bool, _ error)) error {
	deadline := time.Now().Add(operationTimeout)
	for pause := 2 * time.Millisecond; time.Now().Before(deadline); pause = min(pause+pause/2, 200*time.Millisecond) {
		if done, err := check(); done || err != nil {
			return err
		}
		select {
		case <-m.ctx.Done():
			return m.stopping()
		case <-time.After(pause):
		}
	}
	return fault.New(apiv1.ErrNoCapacity, "another node has not finished its part of this; try again later")
}

// An Errand is what one manager asks of a node's.
type Errand struct {
	Kind      string `json:"kind"`
	SandboxID string `json:"sandbox_id,omitzero"`
}

const (
	errandHeed    = "heed"
	errandDrain   = "drain"
	errandReceive = "receive"
	errandLend    = "lend"
)

// Run does an errand.
func (m *Manager) Run(e Errand) (result string, _ error) {
	switch e.Kind {
	case errandHeed:
		return "", m.Heed()
	case errandDrain:
		return "", errors.Join(m.Heed(), m.evacuate())
	case errandReceive:
		_, err := m.Receive(e.SandboxID)
		return "", err
	case errandLend:
		return m.lend(e.SandboxID)
	}
	return "", fault.Invalid("this node does not know the errand %q; upgrade it", e.Kind)
}
