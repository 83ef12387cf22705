package control

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

const (
	// maxEvents is how many events of each type a sandbox keeps, so that a flood
	// of one type pushes out no other.
	maxEvents = 1000
	// maxEventText bounds a message, which may come from a guest.
	maxEventText = 500
	// eventDelay gathers frequent events into one transaction.
	eventDelay = 500 * time.Millisecond
)

// eventBuffer holds the events that are too frequent for a transaction each.
// A crash may lose its last eventDelay.
type eventBuffer struct {
	flushing sync.Mutex

	mu      sync.Mutex
	pending map[eventKind]map[string]*store.Event // by subject
}

type eventKind struct{ sandboxID, eventType string }

func (m *Manager) newEvent(sandboxID, eventType, subject, message string) store.Event {
	e := store.Event{Row: m.newRow("evt"), SandboxID: sandboxID, Type: eventType, Count: 1}
	e.Seq, e.LastAt, e.Subject = m.db.NextSeq(), e.CreatedAt, cmp.Or(subject, e.ID)
	e.Message = strings.ToValidUTF8(message[:min(len(message), maxEventText)], "")
	return e
}

// logEvent adds an event along with the change that it tells of.
func (m *Manager) logEvent(tx *store.Tx, sandboxID, eventType, message string) error {
	return errors.Join(store.AddEvent(tx, m.newEvent(sandboxID, eventType, "", message)), store.TrimEvents(tx, sandboxID, eventType, maxEvents))
}

func (m *Manager) logPolicy(tx *store.Tx, sandboxID string, widened bool, from, to apiv1.NetworkPolicy) error {
	eventType := apiv1.EventPolicyChanged
	if widened {
		eventType = apiv1.EventPolicyWidened
	}
	return m.logEvent(tx, sandboxID, eventType, "from "+describePolicy(from)+" to "+describePolicy(to))
}

func (m *Manager) logCommand(sandboxID, executionID, command string) {
	m.bufferEvent(sandboxID, apiv1.EventCommand, executionID, command, nil)
}

func (m *Manager) logEgress(sandboxID string, e apiv1.Egress) {
	e.Host = strings.ToValidUTF8(e.Host, "?")
	eventType, message := apiv1.EventEgressAllowed, e.Protocol+" "+cmp.Or(e.Host, e.Address)
	if e.Port != 0 {
		message += fmt.Sprint(":", e.Port)
	}
	if e.Host != "" && e.Address != "" {
		message += " at " + e.Address
	}
	if !e.Allowed {
		eventType, message = apiv1.EventEgressDenied, message+": "+e.Reason
	}
	m.bufferEvent(sandboxID, eventType, message, message, &e)
}

// bufferEvent logs an event soon, without blocking. Those of one subject are counted together.
func (m *Manager) bufferEvent(sandboxID, eventType, subject, message string, verdict *apiv1.Egress) {
	b := &m.events
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pending == nil {
		b.pending = map[eventKind]map[string]*store.Event{}
		time.AfterFunc(eventDelay, func() { m.spawn(m.flushEvents) })
	}
	kind := eventKind{sandboxID, eventType}
	if b.pending[kind] == nil {
		b.pending[kind] = map[string]*store.Event{}
	}
	if e := b.pending[kind][subject]; e != nil {
		e.Count, e.LastAt, e.Seq = e.Count+1, m.now(), m.db.NextSeq()
	} else if len(b.pending[kind]) < maxEvents {
		e := m.newEvent(sandboxID, eventType, subject, message)
		e.Egress.V = verdict
		b.pending[kind][e.Subject] = &e
	}
}

// flushEvents returns once all buffered events are stored.
func (m *Manager) flushEvents() {
	b := &m.events
	b.flushing.Lock()
	defer b.flushing.Unlock()
	b.mu.Lock()
	pending := b.pending
	b.pending = nil
	b.mu.Unlock()
	if pending == nil {
		return
	}
	var sandboxes []string
	for kind := range pending {
		sandboxes = append(sandboxes, kind.sandboxID)
	}
	m.logFailure("storing events", "", m.db.Write(store.Sandboxes.Owning(sandboxes...), func(tx *store.Tx) error {
		for kind, events := range pending {
			for _, e := range events {
				if err := store.AddEvent(tx, *e); err != nil {
					return err
				}
			}
			if err := store.TrimEvents(tx, kind.sandboxID, kind.eventType, maxEvents); err != nil {
				return err
			}
		}
		return nil
	}))
}

// eventsOf selects all that has been logged of the caller's sandbox so far.
func (m *Manager) eventsOf(c Caller, sandboxID string) (store.Where, error) {
	_, err := findSandbox(m.db, c, sandboxID)
	if err == nil {
		m.flushEvents()
	}
	return store.Is("sandbox_id", sandboxID).Scoped(), err
}

// ListEvents returns a sandbox's log. It is not activity.
func (m *Manager) ListEvents(c Caller, sandboxID string, f apiv1.EventFilter, p apiv1.Page) (apiv1.List[apiv1.Event], error) {
	w, err := m.eventsOf(c, sandboxID)
	if err != nil {
		return apiv1.List[apiv1.Event]{}, err
	}
	if f.Type != "" {
		w = w.OfType(f.Type)
	}
	return page(m.db, store.Events, w, p, func(e store.Event) apiv1.Event {
		return apiv1.Event{
			Object: "event", ID: e.ID, SandboxID: e.SandboxID, Type: e.Type, Message: e.Message,
			Egress: e.Egress.V, Count: e.Count, CreatedAt: e.CreatedAt.Time(), LastAt: e.LastAt.Time(),
		}
	})
}

// SuggestPolicy returns the allow-list that a sandbox's traffic so far would need.
func (m *Manager) SuggestPolicy(c Caller, sandboxID string) (apiv1.NetworkPolicy, error) {
	w, err := m.eventsOf(c, sandboxID)
	if err != nil {
		return apiv1.NetworkPolicy{}, err
	}
	events, err := store.Events.All(m.db, w.In("type", apiv1.EventEgressAllowed, apiv1.EventEgressDenied))
	traffic := make([]apiv1.Egress, len(events))
	for i, e := range events {
		traffic[i] = *e.Egress.V
	}
	return policy.Suggest(traffic), err
}
