package control

import (
	"cmp"
	"errors"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// maxBalanceMicros keeps a balance exact in JSON, and far from overflowing.
const maxBalanceMicros = 1 << 53

// OwnAccount returns the caller's account, charged up to now.
func (m *Manager) OwnAccount(c Caller) (apiv1.Account, error) {
	account, _, err := m.settled(c.account.ID, store.Where{})
	return m.viewAccount(account), err
}

// GetAccount returns any account to the admin.
func (m *Manager) GetAccount(c Caller, id string) (apiv1.Account, error) {
	return m.changeAccount(c, id, func(*store.Tx, store.Account) error { return nil })
}

// ListAccounts returns all accounts to the admin.
func (m *Manager) ListAccounts(c Caller, p apiv1.Page) (apiv1.List[apiv1.Account], error) {
	if err := c.mayAdminister(); err != nil {
		return apiv1.List[apiv1.Account]{}, err
	}
	return page(m.db, store.Accounts, store.Where{}, p, m.viewAccount)
}

// CreateAccount adds an account with a default group and no key.
func (m *Manager) CreateAccount(c Caller, req apiv1.CreateAccount) (apiv1.Account, error) {
	account := store.Account{Name: req.Name, Plan: cmp.Or(req.Plan, DefaultPlan)}
	_, err := choose("plan", account.Plan, m.plans)
	if err := cmp.Or(c.mayAdminister(), err, checkName("acc", req.Name)); err != nil {
		return apiv1.Account{}, err
	}
	err = m.db.Write(store.Within(""), func(tx *store.Tx) error { return m.addAccount(tx, &account) })
	return m.viewAccount(account), err
}

func (m *Manager) addAccount(tx *store.Tx, a *store.Account) error {
	a.Row = m.newRow("acc")
	group := store.Group{Row: m.newRow("grp"), AccountID: a.ID, Name: "default"}
	a.DefaultGroup = group.ID
	return errors.Join(store.Accounts.Insert(tx, a), store.Groups.Insert(tx, &group))
}

// UpdateAccount renames an account or changes its plan. New limits apply to
// what is started from then on.
func (m *Manager) UpdateAccount(c Caller, id string, req apiv1.UpdateAccount) (apiv1.Account, error) {
	defer m.remeter(c, id)
	return m.changeAccount(c, id, func(tx *store.Tx, _ store.Account) error {
		_, err := store.Accounts.Update(tx, id, func(a *store.Account) error {
			set(&a.Name, req.Name)
			set(&a.Plan, req.Plan)
			_, err := choose("plan", a.Plan, m.plans)
			return cmp.Or(err, checkName("acc", a.Name))
		})
		return err
	})
}

// AddCredit changes an account's balance.
func (m *Manager) AddCredit(c Caller, id string, req apiv1.AddCredit) (apiv1.Account, error) {
	defer m.remeter(c, id)
	return m.changeAccount(c, id, func(tx *store.Tx, a store.Account) error {
		if balance := a.BalanceMicros + req.AmountMicros; max(balance, -balance) > maxBalanceMicros {
			return fault.Invalid("a balance holds %d micros at most; add less", int64(maxBalanceMicros))
		}
		return store.AddCredit(tx, store.Credit{Row: m.newRow("crd"), AccountID: id, AmountMicros: req.AmountMicros})
	})
}

// remeter has an account's credit looked at again after the admin's change.
func (m *Manager) remeter(c Caller, id string) {
	if c.key.Admin {
		m.credit.ring()
		m.tellOfCredit(id)
	}
}

// changeAccount lets the admin change an account once it is charged up to now.
func (m *Manager) changeAccount(c Caller, id string, change func(*store.Tx, store.Account) error) (apiv1.Account, error) {
	if err := c.mayAdminister(); err != nil {
		return apiv1.Account{}, err
	}
	var account store.Account
	err := m.db.Write(store.Within(id), func(tx *store.Tx) (err error) {
		if account, _, err = m.settle(tx, id, store.Where{}); err != nil {
			return found(err, "account", id)
		}
		if err := change(tx, account); err != nil {
			return err
		}
		account, err = store.Accounts.Get(tx, id)
		return err
	})
	return m.viewAccount(account), err
}

// ActFor returns the admin as a caller of another account, to manage its keys and groups.
func (m *Manager) ActFor(c Caller, accountID string) (_ Caller, err error) {
	if err := c.mayAdminister(); err != nil {
		return Caller{}, err
	}
	c.account, err = store.Accounts.Get(m.db, accountID)
	return c, found(err, "account", accountID)
}

// MayMonitor refuses a caller that may not see figures of the whole server.
func (c Caller) MayMonitor() error {
	if !c.account.Operator {
		return fault.New(apiv1.ErrForbidden, "only keys of the operator's account may do this")
	}
	return c.mayOversee()
}

func (m *Manager) viewAccount(a store.Account) apiv1.Account {
	return apiv1.Account{
		Object: "account", ID: a.ID, Name: a.Name, Plan: a.Plan, Limits: m.plans[a.Plan],
		BalanceMicros: a.BalanceMicros, DefaultGroupID: a.DefaultGroup, CreatedAt: a.CreatedAt.Time(),
	}
}
