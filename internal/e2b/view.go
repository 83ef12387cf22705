package e2b

import (
	"cmp"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

const (
	running = "running"
	paused  = "paused"
)

// states are E2B's names for the statuses. It knows no sandbox with another.
var states = map[apiv1.Status]string{
	apiv1.Running: running, apiv1.Resuming: running, apiv1.Suspending: paused, apiv1.Suspended: paused,
}

// never stands for the end of a sandbox that has no timeout.
var never = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

type sandbox struct {
	SandboxID    string            `json:"sandboxID"`
	TemplateID   string            `json:"templateID"`
	Alias        string            `json:"alias,omitzero"`
	ClientID     string            `json:"clientID"`
	EnvdVersion  string            `json:"envdVersion"`
	State        string            `json:"state"`
	Metadata     map[string]string `json:"metadata"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	CPUCount     int               `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	DiskSizeMB   int64             `json:"diskSizeMB"`
	VolumeMounts []any             `json:"volumeMounts"`

	// A list leaves these out.
	Domain       string    `json:"domain,omitzero"`
	AccessToken  string    `json:"envdAccessToken,omitzero"`
	TrafficToken string    `json:"trafficAccessToken,omitzero"`
	Internet     *bool     `json:"allowInternetAccess,omitzero"`
	Network      network   `json:"network,omitzero"`
	Lifecycle    lifecycle `json:"lifecycle,omitzero"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func view(sb control.Details) sandbox {
	v := sandbox{
		SandboxID: theirID(sb.ID), TemplateID: *cmp.Or(sb.SnapshotID, &sb.Image), ClientID: "amberbox", EnvdVersion: envdVersion,
		State: states[sb.Status], Metadata: sb.Metadata, StartedAt: sb.CreatedAt, EndAt: *cmp.Or(sb.ExpiresAt, sb.SuspendedAt, &never),
		CPUCount: sb.Caps.CPUs, MemoryMB: sb.Caps.MemoryBytes >> 20, DiskSizeMB: sb.Caps.DiskBytes >> 20,
	}
	if sb.SnapshotID == nil {
		v.Alias = sb.Image
	}
	return v
}

func (d *door) viewInFull(c call, sb control.Details) sandbox {
	v := view(sb)
	// The SDKs put the port and the id before the domain, and an id is no secret.
	_, v.Domain, _ = strings.Cut(d.ports.Domain.URL(c.Request, d.m.Token(c.caller, sb.ID, control.ForPorts)), "://")
	v.AccessToken = d.m.Token(c.caller, sb.ID, control.ForGuest)
	if sb.Ingress.Private {
		v.TrafficToken = d.m.Token(c.caller, sb.ID, control.ForPrivatePorts)
	}
	if p := shownPolicy(sb.Settings); p.Type != apiv1.AllowList {
		v.Internet = new(!closes(p))
	}
	v.Network, v.Lifecycle = viewNetwork(sb), lifecycle{OnTimeout: "pause", AutoResume: sb.AutoResume}
	if sb.OnTimeout == apiv1.OnTimeoutTerminate {
		v.Lifecycle.OnTimeout = "kill"
	}
	return v
}
