package control

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

const maxSecrets = 1000 // for each group

// framingHeaders decide where a request goes and where it ends.
var framingHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade"}

// PutSecret adds a secret to a group, or replaces the one of its name, also
// for the sandboxes that use it.
func (m *Manager) PutSecret(c Caller, groupRef string, req apiv1.PutSecret) (apiv1.Secret, error) {
	s := store.Secret{
		Row: m.newRow("sec"), Name: req.Name, Username: req.Username, Value: m.vault.seal([]byte(req.Value)),
		Header: http.CanonicalHeaderKey(cmp.Or(req.Header, "Authorization")),
	}
	_, err := m.changeGroup(c, groupRef, func(tx *store.Tx, g *store.Group) (err error) {
		if s.Host, err = policy.Host(req.Host); err != nil {
			return err
		}
		if err := checkHeader(s.Header, req.Value); err != nil {
			return err
		}
		if strings.Contains(req.Username, ":") {
			return fault.Invalid("Basic authentication allows no colon in the username; give the password as the value")
		}
		s.Owner = store.Owner{AccountID: g.AccountID, GroupID: g.ID}
		inGroup := store.Is("group_id", g.ID)
		if err := store.Secrets.Delete(tx, inGroup.Is("name", s.Name)); err != nil {
			return err
		}
		return cmp.Or(below(tx, store.Secrets, inGroup, maxSecrets, "a group has %d secrets at most; delete one first"), store.Secrets.Insert(tx, &s))
	})
	return viewSecret(s), err
}

// checkHeader refuses what the gateway cannot add to a request. The name must be canonical.
func checkHeader(name, value string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(name) || slices.Contains(framingHeaders, name):
		return fault.Invalid("the header is not one that a secret can set; give a bare name such as Authorization or X-Api-Key")
	case !httpguts.ValidHeaderFieldValue(value):
		return fault.Invalid("the value has a line break or another control character; remove it")
	}
	return nil
}

// ListSecrets returns a group's secrets, without their values.
func (m *Manager) ListSecrets(c Caller, groupRef string, p apiv1.Page) (apiv1.List[apiv1.Secret], error) {
	g, err := findGroup(m.db, c, groupRef)
	if err != nil {
		return apiv1.List[apiv1.Secret]{}, err
	}
	return page(m.db, store.Secrets, store.Is("group_id", g.ID), p, viewSecret)
}

// DeleteSecret removes a secret, also from the connections that carry it.
func (m *Manager) DeleteSecret(c Caller, groupRef, name string) (apiv1.Deleted, error) {
	var s store.Secret
	_, err := m.changeGroup(c, groupRef, func(tx *store.Tx, g *store.Group) (err error) {
		w := store.Is("group_id", g.ID).Is("name", name)
		if s, err = store.Secrets.Newest(tx, w); err != nil {
			return found(err, "secret", name)
		}
		return store.Secrets.Delete(tx, w)
	})
	return apiv1.Deleted{Object: "secret", ID: s.ID, Deleted: true}, err
}

// secretsNamed returns those of the named secrets that a group has.
func secretsNamed(q store.Querier, groupID string, names []string) (secrets []store.Secret, _ error) {
	for _, name := range names {
		s, err := store.Secrets.Newest(q, store.Is("group_id", groupID).Is("name", name))
		if err == nil {
			secrets = append(secrets, s)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return secrets, nil
}

// setSecrets gives a sandbox the named secrets of its group.
func setSecrets(q store.Querier, sb *store.Sandbox, names []string) error {
	sb.Secrets.V = slices.Compact(slices.Sorted(slices.Values(names)))
	secrets, err := secretsNamed(q, sb.GroupID, sb.Secrets.V)
	if err != nil {
		return err
	}
	setBy := map[string]string{}
	for i, name := range sb.Secrets.V {
		if i >= len(secrets) || secrets[i].Name != name {
			return fault.Invalid("the group has no secret %.140q; add it to the group first", name)
		}
		target := secrets[i].Header + " for " + secrets[i].Host
		if other, taken := setBy[target]; taken {
			return fault.Invalid("the secrets %s and %s both set %s; choose one", other, name, target)
		}
		setBy[target] = name
	}
	return nil
}

func viewSecret(s store.Secret) apiv1.Secret {
	return apiv1.Secret{
		Object: "secret", ID: s.ID, GroupID: s.GroupID, Name: s.Name, Host: s.Host,
		Header: s.Header, Username: optional(s.Username), CreatedAt: s.CreatedAt.Time(),
	}
}
