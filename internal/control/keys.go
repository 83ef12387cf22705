package control

import (
	"cmp"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

const (
	keyPrefix = "abx_"
	maxKeys   = 1000 // for each account
)

// NewKey returns the text of a new API key.
func NewKey() string { return keyPrefix + strings.ToLower(rand.Text() + rand.Text())[:40] }

func (m *Manager) keyRecord(key, accountID string) store.Key {
	return store.Key{Row: m.newRow("key"), Owner: store.Owner{AccountID: accountID}, Hash: hashKey(key), Hint: key[len(key)-4:]}
}

// SetAdminKey makes key the one admin key, and makes the first account if there is none.
func (m *Manager) SetAdminKey(key string) error {
	if !strings.HasPrefix(key, keyPrefix) || len(key) < len(NewKey()) {
		return errors.New("it does not hold a key; remove the file, and a new key is made")
	}
	return m.db.Write(store.Scope{}, func(tx *store.Tx) error {
		admin := store.Is("admin", true)
		if _, err := store.Keys.Newest(tx, admin.Is("hash", hashKey(key))); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		account, err := store.Accounts.Newest(tx, store.Is("operator", true))
		if errors.Is(err, store.ErrNotFound) {
			account = store.Account{Name: "operator", Plan: DefaultPlan, Operator: true}
			err = m.addAccount(tx, &account)
		}
		if err != nil {
			return err
		}
		record := m.keyRecord(key, account.ID)
		record.Name, record.Admin = "admin", true
		return errors.Join(store.Keys.Delete(tx, admin), store.Keys.Insert(tx, &record))
	})
}

// CreateKey adds a key to the caller's account. The reply alone holds its text.
func (m *Manager) CreateKey(c Caller, req apiv1.CreateKey) (apiv1.Key, error) {
	if err := cmp.Or(c.mayManage(), checkName("key", req.Name)); err != nil {
		return apiv1.Key{}, err
	}
	key := NewKey()
	record := m.keyRecord(key, c.account.ID)
	record.Name, record.ReadOnly = req.Name, req.ReadOnly
	err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error {
		if req.GroupID != "" {
			group, err := findGroup(tx, c, req.GroupID)
			if err != nil {
				return err
			}
			record.GroupID = group.ID
		}
		if err := below(tx, store.Keys, c.scope(), maxKeys, "an account has %d keys at most; delete one first"); err != nil {
			return err
		}
		return store.Keys.Insert(tx, &record)
	})
	view := viewKey(record)
	view.Key = key
	return view, err
}

// ListKeys returns the keys of the caller's account.
func (m *Manager) ListKeys(c Caller, p apiv1.Page) (apiv1.List[apiv1.Key], error) {
	if err := c.mayOversee(); err != nil {
		return apiv1.List[apiv1.Key]{}, err
	}
	return page(m.db, store.Keys, c.scope(), p, viewKey)
}

// DeleteKey revokes a key of the caller's account, and cuts its lines.
func (m *Manager) DeleteKey(c Caller, id string) (apiv1.Deleted, error) {
	if err := c.mayManage(); err != nil {
		return apiv1.Deleted{}, err
	}
	err := m.enforce(c, func(tx *store.Tx) (string, store.Where, error) {
		w := c.scope().Is("id", id)
		key, err := store.Keys.Newest(tx, w)
		if err == nil && key.Admin {
			err = fault.New(apiv1.ErrForbidden, "to replace the admin key, remove admin.key from the data folder and restart the server")
		} else if err == nil {
			err = store.Keys.Delete(tx, w)
		}
		return id, c.scope().Listed().Unended(), found(err, "key", id)
	})
	return apiv1.Deleted{Object: "key", ID: id, Deleted: true}, err
}

func viewKey(k store.Key) apiv1.Key {
	return apiv1.Key{
		Object: "key", ID: k.ID, AccountID: k.AccountID, Name: optional(k.Name), GroupID: optional(k.GroupID),
		ReadOnly: k.ReadOnly, Admin: k.Admin, Hint: k.Hint, CreatedAt: k.CreatedAt.Time(),
	}
}
