package e2b

import (
	"net/http"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

func (d *door) registerSandboxes() {
	for _, version := range []string{"", "/v2"} {
		d.handle("POST "+version+"/sandboxes", d.create)
		d.handle("GET "+version+"/sandboxes", d.list)
		d.handle("POST "+version+"/sandboxes/{id}/connect", d.connect)
	}
	d.handle("GET /sandboxes/{id}", d.get)
	d.handle("DELETE /sandboxes/{id}", d.kill)
	d.handle("POST /sandboxes/{id}/timeout", d.setTimeout)
	d.handle("POST /sandboxes/{id}/pause", d.pause)
	d.handle("POST /sandboxes/{id}/fork", d.fork)
	d.handle("PUT /sandboxes/{id}/network", d.updateNetwork)
	d.handle("GET /sandboxes/{id}/metrics", d.metrics)
}

// find returns a sandbox that E2B has a state for.
func (d *door) find(c call, id string) (control.Details, error) {
	sb, err := d.m.DescribeSandbox(c.caller, id)
	if err == nil && states[sb.Status] == "" {
		err = errEnded(id)
	}
	return sb, err
}

// entrance returns a sandbox with the caller's tokens, which then also sign URLs.
func (d *door) entrance(c call, id string) (sandbox, error) {
	if err := d.m.ShareToken(c.caller, id); err != nil {
		return sandbox{}, err
	}
	sb, err := d.m.DescribeSandbox(c.caller, id)
	return d.viewInFull(c, sb), err
}

func (d *door) admit(c call, status int, id string) error {
	sb, err := d.entrance(c, id)
	if err != nil {
		return err
	}
	return answer(c.w, status, sb)
}

func (d *door) get(c call) error {
	sb, err := d.find(c, c.id)
	if err != nil {
		return err
	}
	return answer(c.w, http.StatusOK, d.viewInFull(c, sb))
}

func (d *door) kill(c call) error {
	_, err := d.find(c, c.id)
	if err == nil {
		_, err = d.m.DeleteSandbox(c.caller, c.id)
	}
	return confirm(c.w, err)
}

// withMemory is the part of a request that, if false, leaves the processes behind.
type withMemory struct {
	Memory *bool `json:"memory"`
}

func (d *door) connect(c call) error {
	var req struct {
		timed
		withMemory
	}
	if err := c.read(&req); err != nil {
		return err
	}
	seconds, err := req.seconds()
	if err != nil {
		return err
	}
	resumed, err := d.m.LeaseSandbox(c.caller, c.id, control.Lease{Seconds: seconds, Reboot: isFalse(req.Memory)})
	if err != nil {
		return err
	} else if resumed {
		return d.admit(c, http.StatusCreated, c.id)
	}
	return d.admit(c, http.StatusOK, c.id)
}

func (d *door) setTimeout(c call) error {
	var req timed
	if err := c.read(&req); err != nil {
		return err
	} else if req.Timeout == nil {
		return fault.Invalid("give a timeout, in seconds")
	}
	seconds, err := req.seconds()
	if err == nil {
		_, err = d.m.LeaseSandbox(c.caller, c.id, control.Lease{Seconds: seconds, Exact: true})
	}
	return confirm(c.w, err)
}

func (d *door) pause(c call) error {
	var req withMemory
	if err := c.read(&req); err != nil {
		return err
	}
	return confirm(c.w, d.m.PauseSandbox(c.caller, c.id, !isFalse(req.Memory)))
}

const (
	// sampleTime is how long the use of CPU is measured for.
	sampleTime = 100 * time.Millisecond
	// sampleSeconds is how far from a range's ends the present still counts as within it.
	sampleSeconds = 5
)

// metrics answers with one sample, of the present: the server keeps no history.
func (d *door) metrics(c call) error {
	now := time.Now().Unix()
	start, err := c.number("start", now)
	if err != nil {
		return err
	}
	end, err := c.number("end", now)
	if err != nil {
		return err
	}
	if sb, err := d.find(c, c.id); err != nil {
		return err
	} else if sb.Status != apiv1.Running || start > now+sampleSeconds || end < now-sampleSeconds {
		return answer(c.w, http.StatusOK, []any{})
	}
	began := time.Now()
	before, err := d.m.SandboxMetrics(c.caller, c.id)
	if err != nil {
		return err
	}
	time.Sleep(sampleTime)
	m, err := d.m.SandboxMetrics(c.caller, c.id)
	if err != nil {
		return err
	}
	busy := (m.CPUSeconds - before.CPUSeconds) / time.Since(began).Seconds() / float64(m.CPULimit)
	return answer(c.w, http.StatusOK, []map[string]any{{
		"timestamp": m.At, "timestampUnix": m.At.Unix(), "cpuCount": m.CPULimit, "cpuUsedPct": 100 * min(max(busy, 0), 1),
		"memUsed": m.MemoryBytes, "memTotal": m.MemoryLimitBytes, "memCache": 0, "diskUsed": m.DiskBytes, "diskTotal": m.DiskLimitBytes,
	}})
}
