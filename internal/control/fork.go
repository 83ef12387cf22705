package control

import (
	"cmp"
	"maps"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/store"
)

// ForkSandbox starts copies of a sandbox from one capture: all of them, or
// none. A suspended source is not woken.
func (m *Manager) ForkSandbox(c Caller, id string, req apiv1.Fork, idempotencyKey string) (copies apiv1.List[apiv1.Sandbox], replayed bool, _ error) {
	_, findErr := findSandbox(m.db, c, id)
	reqs, err := eachCopy(req)
	if err := cmp.Or(c.mayWrite(), findErr, err); err != nil {
		return copies, false, err
	}
	once, err := m.once(c, idempotencyKey, "fork", id, req)
	if err != nil {
		return copies, false, err
	}
	defer once.done()

	born := make([]store.Sandbox, len(once.results))
	for i := 0; i < len(born) && err == nil; i++ {
		born[i], err = findSandbox(m.db, c, once.results[i])
	}
	if !once.replayed() {
		born, err = m.fork(c, id, reqs, once)
	}
	copies.Object = "list"
	for _, sb := range born {
		copies.Data = append(copies.Data, viewSandbox(sb))
	}
	return copies, once.replayed(), err
}

// eachCopy returns one request for each copy.
func eachCopy(req apiv1.Fork) ([]apiv1.Overrides, error) {
	each := req.Each
	if each == nil {
		each = make([]apiv1.Copy, max(req.Count, 1))
	} else if req.Count != 0 && req.Count != len(each) {
		return nil, fault.Invalid("give count or each, not both")
	}
	reqs := make([]apiv1.Overrides, len(each))
	for i, own := range each {
		reqs[i] = req.Overrides
		reqs[i].Name, reqs[i].Metadata, reqs[i].Env = cmp.Or(own.Name, req.Name), merged(req.Metadata, own.Metadata), merged(req.Env, own.Env)
		if err := checkOverrides(reqs[i]); err != nil {
			return nil, err
		}
	}
	return reqs, nil
}

func merged(under, over map[string]string) map[string]string {
	both := make(map[string]string, len(under)+len(over))
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}

func (m *Manager) fork(c Caller, id string, reqs []apiv1.Overrides, once *once) ([]store.Sandbox, error) {
	if err := m.relieve().Err(); err != nil {
		return nil, err
	}
	release := m.locks.hold(id)
	defer release()
	sb, err := m.current(id)
	if err := cmp.Or(err, capturable(sb, apiv1.KindFilesystem)); err != nil {
		return nil, err
	}
	if err := m.fetchSandbox(sb); err != nil {
		return nil, err
	}
	usage, err := m.measure(sb)
	if err != nil {
		return nil, err
	}

	// The capture lives only for this call and is no snapshot of the account's,
	// so it has no record; the sweep after a crash removes it.
	capture := store.Snapshot{
		Row: store.Row{ID: ids.New("frk")}, Owner: sb.Owner, Heritage: sb.Heritage,
		SandboxID: id, Kind: apiv1.KindRuntime, DiskBytes: sb.BaseBytes + usage.DiskBytes, Parcel: sb.Parcel,
	}
	if processes := reqs[0].Processes; capturable(sb, apiv1.KindRuntime) != nil || processes != nil && !*processes {
		capture.Kind = apiv1.KindFilesystem
	}
	from, err := m.snapshotOrigin(capture)
	if err != nil {
		return nil, err
	}
	secrets, err := secretsNamed(m.db, sb.GroupID, sb.Secrets.V)
	if err != nil {
		return nil, err
	}
	for _, s := range secrets {
		from.source.secrets = append(from.source.secrets, s.Name)
	}
	from.source.fork, from.source.headers, from.head = true, sb.Headers, sb.HeadID
	from.capture = func() error {
		defer release() // the source goes on while its copies start
		return m.fixMoment(sb, capture)
	}
	defer m.letGo(snapshotHoldings(capture))
	return m.launch(c, from, "", reqs, once)
}
