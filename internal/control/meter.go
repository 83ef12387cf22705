package control

import (
	"errors"
	"sync"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// meterSeconds is how often all running sandboxes are charged. It bounds what
// goes uncharged if the host dies.
const meterSeconds = 60

// charge books the whole seconds that a sandbox has run up to a time and not
// yet been charged for. Each second belongs to the day on which it began.
func charge(tx *store.Tx, sb *store.Sandbox, plan apiv1.Plan, until store.Time) error {
	for sb.MeteredAt != 0 && sb.MeteredAt.Plus(1) <= until {
		from := sb.MeteredAt.Time()
		seconds := min(int64(until.Time().Sub(from)/time.Second), day-from.Unix()%day)
		size := sb.Settings.V.Size
		err := store.AddUsage(tx, store.Usage{
			Row: store.Row{CreatedAt: sb.MeteredAt}, Owner: sb.Owner, SandboxID: sb.ID, Day: from.Format(time.DateOnly),
			Size: size, Seconds: seconds, CostMicros: seconds * plan.PriceMicros[size],
		})
		if err != nil {
			return err
		}
		sb.MeteredAt = sb.MeteredAt.Plus(seconds)
	}
	return nil
}

// stopMeter charges the rest of a run, with its last second begun counted whole.
func (m *Manager) stopMeter(tx *store.Tx, sb *store.Sandbox) error {
	account, err := store.Accounts.Get(tx, sb.AccountID)
	if err == nil {
		err = charge(tx, sb, m.plans[account.Plan], m.now().Plus(1)-1)
	}
	sb.MeteredAt = 0
	return err
}

// settle charges those of an account's running sandboxes that match up to now.
// It returns the account as it then stands, and those sandboxes.
func (m *Manager) settle(tx *store.Tx, accountID string, w store.Where) (store.Account, []store.Sandbox, error) {
	account, err := store.Accounts.Get(tx, accountID)
	if err != nil {
		return account, nil, err
	}
	running, err := store.Sandboxes.All(tx, w.Is("account_id", accountID).Metered())
	if err != nil {
		return account, nil, err
	}
	now := m.now()
	for _, sb := range running {
		if _, err := store.Sandboxes.Update(tx, sb.ID, func(sb *store.Sandbox) error { return charge(tx, sb, m.plans[account.Plan], now) }); err != nil {
			return account, nil, err
		}
	}
	account, err = store.Accounts.Get(tx, accountID)
	return account, running, err
}

// settled is settle in a transaction of its own.
func (m *Manager) settled(accountID string, w store.Where) (account store.Account, running []store.Sandbox, err error) {
	err = m.db.Write(store.Within(accountID), func(tx *store.Tx) error {
		account, running, err = m.settle(tx, accountID, w)
		return err
	})
	return account, running, err
}

func (m *Manager) requireCredit(tx *store.Tx, t terms) error {
	if !t.plan.Prepaid {
		return nil
	}
	m.prepaid.LoadOrStore(t.account.ID, false)
	account, _, err := m.settle(tx, t.account.ID, store.Where{})
	if err == nil && account.BalanceMicros <= 0 {
		return fault.New(apiv1.ErrNoCredit, "the account has no credit; ask the server's operator to add some")
	}
	return err
}

// meterLoop returns the task that charges all accounts every meterSeconds,
// and prepaid ones also at the moment that their credit runs out.
func (m *Manager) meterLoop() func() (store.Time, error) {
	var allDue store.Time
	return func() (store.Time, error) {
		all := allDue <= m.now()
		if all {
			allDue = m.now().Plus(meterSeconds)
		}
		accounts, err := store.MeteredAccounts(m.db, m.self)
		next := allDue
		for _, a := range accounts {
			if all || m.plans[a.Plan].Prepaid {
				runsOut, meterErr := m.meterAccount(a)
				next, err = store.Earliest(next, runsOut), errors.Join(err, meterErr)
			}
		}
		return next, err
	}
}

// meterAccount charges an account, and suspends its sandboxes if it has no
// credit left. Otherwise it returns when its credit will run out, if it will.
func (m *Manager) meterAccount(a store.Account) (store.Time, error) {
	plan, charged := m.plans[a.Plan], store.Where{}
	if !plan.Prepaid { // nothing hangs on its balance, so each node charges its own
		charged = charged.On(m.self)
	}
	account, running, err := m.settled(a.ID, charged)
	if err != nil || !plan.Prepaid {
		return 0, err
	}
	if account.BalanceMicros <= 0 {
		m.tellOfCredit(a.ID)
		var wg sync.WaitGroup
		for _, sb := range running {
			if sb.Node == m.self {
				wg.Go(func() { m.logFailure("suspending for lack of credit", sb.ID, unlessMoved(m.cutOff(sb.ID))) })
			}
		}
		wg.Wait()
		return 0, nil
	}
	var perSecond int64
	for _, sb := range running {
		perSecond += plan.PriceMicros[sb.Settings.V.Size]
	}
	if perSecond == 0 {
		return 0, nil
	}
	left := account.BalanceMicros / perSecond
	if m.prepaid.CompareAndSwap(a.ID, true, false) && left <= meterSeconds { // sooner than the other nodes expect
		m.tellOfCredit(a.ID)
	}
	return m.now().Plus(min(max(left, 1), day)), nil
}

func (m *Manager) cutOff(id string) error {
	defer m.locks.hold(id)()
	sb, err := m.current(id)
	switch {
	case err != nil || sb.Status != apiv1.Running:
	case sb.ExpiresAt.Passed(m.now()): // its own timer is about to end it
	default:
		_, err = m.suspend(sb, suspension{reason: "its account ran out of credit", urgency: forced})
	}
	return err
}

// settleAll charges every running sandbox up to now.
func (m *Manager) settleAll() error {
	accounts, err := store.MeteredAccounts(m.db, m.self)
	for _, a := range accounts {
		_, _, settleErr := m.settled(a.ID, store.Where{}.On(m.self))
		err = errors.Join(err, settleErr)
	}
	return err
}

// ListUsage returns the seconds and cost of the caller's sandboxes by day, up to now.
func (m *Manager) ListUsage(c Caller, f apiv1.UsageFilter, p apiv1.Page) (apiv1.List[apiv1.Usage], error) {
	if _, _, err := m.settled(c.account.ID, store.Where{}); err != nil {
		return apiv1.List[apiv1.Usage]{}, err
	}
	w := c.scope().Match("sandbox_id", f.SandboxID).Between("day", f.From, f.To)
	return page(m.db, store.Usages, w, p, func(u store.Usage) apiv1.Usage {
		return apiv1.Usage{
			Object: "usage", ID: u.ID, SandboxID: u.SandboxID, GroupID: u.GroupID,
			Day: u.Day, Size: u.Size, Seconds: u.Seconds, CostMicros: u.CostMicros,
		}
	})
}
