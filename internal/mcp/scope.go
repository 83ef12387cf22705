package mcp

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// Scope is what the operator lets a model do. The model names no policy, image,
// group or secret, and gets no sandbox that can reach more than a new one.
type Scope struct {
	API *client.Client
	// Group holds all that the model sees. Another group may have a wider ceiling.
	Group apiv1.Group
	// Template is the request for a new sandbox. Its policy, if any, must be valid.
	Template apiv1.CreateSandbox
	// Widens reports whether to allows anything that from does not, as the server judges it.
	Widens func(from, to apiv1.NetworkPolicy) bool
}

// current returns the scope with the group's present default, if that is its policy.
func (s *Scope) current(ctx context.Context) (*Scope, error) {
	if s.Template.NetworkPolicy != nil {
		return s, nil
	}
	group, err := s.API.Group(ctx, s.Group.ID)
	if err != nil {
		return nil, err
	}
	now := *s
	now.Group = *group
	return &now, nil
}

// policy is that of a new sandbox.
func (s *Scope) policy() apiv1.NetworkPolicy {
	return *cmp.Or(s.Template.NetworkPolicy, s.Group.DefaultNetworkPolicy, &apiv1.NetworkPolicy{Type: apiv1.AllowAll})
}

// policies returns those that a sandbox's traffic must all pass.
func policies(settings apiv1.Settings) []apiv1.NetworkPolicy {
	return append([]apiv1.NetworkPolicy{settings.NetworkPolicy}, settings.NetworkBounds...)
}

// covers reports whether the scope's policy allows all that settings do.
func (s *Scope) covers(settings apiv1.Settings) bool {
	return slices.ContainsFunc(policies(settings), func(p apiv1.NetworkPolicy) bool { return !s.Widens(s.policy(), p) })
}

// checkSandbox refuses a sandbox outside the scope. It looks at every call,
// since others may change the sandbox's policy.
func (s *Scope) checkSandbox(ctx context.Context, id string) error {
	unknown := fmt.Errorf("there is no sandbox with the id %.100q here; list_sandboxes gives the ids", id)
	if !strings.HasPrefix(id, "sbx_") {
		return unknown
	}
	box, err := s.API.Sandbox(ctx, id)
	switch {
	case client.IsType(err, apiv1.ErrNotFound), err == nil && box.GroupID != s.Group.ID:
		return unknown
	case err == nil && !s.covers(box.Settings):
		return fmt.Errorf("sandbox %s can reach more of the network than the operator allows you; create one instead", id)
	}
	return err
}

// findSnapshot returns the group's snapshot of an id, or its newest of a name.
func (s *Scope) findSnapshot(ctx context.Context, ref string) (*apiv1.Snapshot, error) {
	if strings.HasPrefix(ref, "snp_") {
		snapshot, err := s.API.Snapshot(ctx, ref)
		if err == nil && snapshot.GroupID == s.Group.ID || err != nil && !client.IsType(err, apiv1.ErrNotFound) {
			return snapshot, err
		}
	} else {
		for snapshot, err := range s.API.Snapshots(ctx, apiv1.SnapshotFilter{GroupID: s.Group.ID, Name: ref}) {
			return &snapshot, err
		}
	}
	return nil, fmt.Errorf("there is no snapshot %.200q here; give the id or name that snapshot_sandbox returned", ref)
}

// request returns the create for a new sandbox, which restores a snapshot if
// the model or the operator names one. A restore gets the narrower of the
// snapshot's policy and the scope's.
func (s *Scope) request(ctx context.Context, snapshotRef string) (apiv1.CreateSandbox, error) {
	req := s.Template
	req.GroupID, req.NetworkPolicy = s.Group.ID, new(s.policy())
	ref := cmp.Or(snapshotRef, req.SnapshotID)
	if ref == "" {
		return req, nil
	}
	snapshot, err := s.findSnapshot(ctx, ref)
	if err != nil {
		return req, err
	}
	// By its id, since the name may come to mean another.
	req.SnapshotID, req.Image = snapshot.ID, ""
	if snapshotRef != "" {
		req.Size, req.InheritEnv = "", nil // the operator gave these for another source
	}
	switch {
	case s.covers(snapshot.Settings):
		req.NetworkPolicy = nil
	case slices.ContainsFunc(policies(snapshot.Settings), func(p apiv1.NetworkPolicy) bool { return s.Widens(p, s.policy()) }):
		return req, errors.New("the snapshot's network policy and the operator's each allow hosts that the other forbids, so it cannot be restored here")
	}
	return req, nil
}

// describeNetwork tells a model what a sandbox can reach.
func describeNetwork(settings apiv1.Settings) string {
	var each []string
	for _, p := range policies(settings) {
		described, _ := json.Marshal(p) // it came from JSON
		each = append(each, string(described))
	}
	all := strings.Join(each, " and ")
	if len(all) > errorBytes {
		all = all[:errorBytes] + " [and more rules]"
	}
	return "Network policy: " + all
}
