package e2b

import (
	"cmp"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	defaultTimeout = 300
	maxTimeout     = 100 * 365 * 24 * 60 * 60
	maxForks       = 100
)

// timed is the part of a request that sets a timeout.
type timed struct {
	Timeout *int64 `json:"timeout"`
}

// seconds is nil if there is no timeout. Zero, which to control is never, means at once.
func (t timed) seconds() (*int64, error) {
	if t.Timeout == nil {
		return nil, nil
	} else if *t.Timeout < 0 || *t.Timeout > maxTimeout {
		return nil, fault.Invalid("timeout must be from 0 to %d seconds", maxTimeout)
	}
	return new(max(*t.Timeout, 1)), nil
}

type createRequest struct {
	timed
	TemplateID      string            `json:"templateID"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       *bool             `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled *bool `json:"enabled"`
	} `json:"autoResume"`
	Internet *bool   `json:"allow_internet_access"`
	Network  network `json:"network"`

	Secure       bool           `json:"secure"` // every sandbox is
	MCP          map[string]any `json:"mcp"`
	IAM          map[string]any `json:"iam"`
	VolumeMounts []any          `json:"volumeMounts"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

// translate gives only what the request names, so that a restore inherits the rest.
func (req createRequest) translate() (o apiv1.Overrides, x control.Extras, err error) {
	switch {
	case req.MCP != nil:
		return o, x, fault.Invalid("Amberbox does not support E2B's MCP gateway; start the MCP server with a command")
	case len(req.IAM) > 0:
		return o, x, fault.Invalid(noSecrets)
	case len(req.VolumeMounts) > 0:
		return o, x, fault.Invalid(noVolumes)
	}
	o.Metadata, o.Env, o.AutoResume = req.Metadata, req.EnvVars, req.AutoResume.Enabled
	switch {
	case req.AutoPause == nil:
	case !*req.AutoPause:
		o.OnTimeout = new(apiv1.OnTimeoutTerminate)
	case isFalse(req.AutoPauseMemory):
		o.OnTimeout = new(apiv1.OnTimeoutShutdown)
	default:
		o.OnTimeout = new(apiv1.OnTimeoutSuspend)
	}
	if o.TimeoutSeconds, err = req.seconds(); err != nil {
		return o, x, err
	}
	o.NetworkPolicy, x, err = req.Network.translate(req.Internet)
	x.ShareToken = true
	return o, x, err
}

func (d *door) create(c call) error {
	var req createRequest
	if err := c.read(&req); err != nil {
		return err
	}
	if c.URL.Path == "/sandboxes" && !isFalse(req.Internet) {
		req.Internet = nil // Clients of this route send true when the user said nothing.
	}
	o, x, err := req.translate()
	if err != nil {
		return err
	}
	template, err := d.m.FindTemplate(c.caller, cmp.Or(untagged(req.TemplateID), apiv1.BaseImage))
	if err != nil {
		return err
	}
	if template.SnapshotID == "" { // With nothing to inherit, the defaults are E2B's.
		limit := cmp.Or(d.m.Plan(c.caller).MaxTimeoutSeconds, defaultTimeout)
		o.TimeoutSeconds, o.AutoResume = cmp.Or(o.TimeoutSeconds, new(min(defaultTimeout, limit))), cmp.Or(o.AutoResume, new(false))
		o.IdleTimeoutSeconds, o.RetentionSeconds = new(int64(0)), new(int64(0))
	}
	key := c.Header.Get("Idempotency-Key")
	if len(key) > 255 {
		return fault.Invalid("an Idempotency-Key can have 255 bytes at most")
	}
	sb, _, err := d.m.CreateSandboxWith(c.Context(), c.caller, apiv1.CreateSandbox{Image: template.Image, SnapshotID: template.SnapshotID, Overrides: o}, x, key)
	if err != nil {
		return err
	}
	return d.admit(c, http.StatusCreated, sb.ID)
}

func (d *door) fork(c call) error {
	req := struct {
		timed
		Count int `json:"count"`
	}{Count: 1}
	if err := c.read(&req); err != nil {
		return err
	} else if req.Count < 1 || req.Count > maxForks {
		return fault.Invalid("count must be from 1 to %d", maxForks)
	}
	source, err := d.find(c, c.id)
	if err != nil {
		return err
	}
	fork := apiv1.Fork{Count: req.Count, Overrides: apiv1.Overrides{Metadata: source.Metadata}}
	if fork.TimeoutSeconds, err = req.seconds(); err != nil {
		return err
	}
	copies, _, err := d.m.ForkSandbox(c.caller, c.id, fork, "")
	if err != nil {
		return err
	}
	results := make([]map[string]any, len(copies.Data))
	for i, sb := range copies.Data {
		if entry, err := d.entrance(c, sb.ID); err != nil {
			cause := d.public(err)
			results[i] = map[string]any{"error": errorReply{cause.Status, cause.Message}}
		} else {
			results[i] = map[string]any{"sandbox": entry}
		}
	}
	return answer(c.w, http.StatusCreated, results)
}
