package control

import (
	"cmp"
	"maps"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

// source is the snapshot or sandbox that a new sandbox comes from.
type source struct {
	fork      bool // rather than a restore
	processes bool // whether it holds any
	imported  bool // whether its policy was written elsewhere
	settings  apiv1.Settings
	env       map[string]string
	secrets   []string
	headers   store.Sealed
}

// resolved is what a new sandbox starts with.
type resolved struct {
	settings  apiv1.Settings
	env       map[string]string
	secrets   []string
	headers   store.Sealed
	processes bool     // whether the source's go on
	inherited []string // the settings that came from the source
	widened   bool     // whether the request opened more than the source had
}

func defaultSettings() apiv1.Settings {
	return apiv1.Settings{
		Size:               DefaultSize,
		NetworkPolicy:      apiv1.NetworkPolicy{Type: apiv1.AllowAll},
		TimeoutSeconds:     day,
		OnTimeout:          apiv1.OnTimeoutTerminate,
		IdleTimeoutSeconds: 15 * 60,
		AutoResume:         true,
		RetentionSeconds:   30 * day,
	}
}

// resolve decides what comes back. It is the only place where the settings of
// a new sandbox are made from its request, source, group and plan.
//
// Restrictions are inherited unless the request replaces them. Credentials
// reach a restore only on request, and a fork unless it declines them.
func resolve(size string, req apiv1.Overrides, from *source, groupDefault *apiv1.NetworkPolicy, plan apiv1.Plan) (resolved, error) {
	r := resolved{settings: defaultSettings(), env: map[string]string{}, secrets: req.Secrets}
	if from != nil {
		r.inherit(size, req, *from)
	} else if req.InheritEnv != nil && *req.InheritEnv || req.Processes != nil && *req.Processes {
		return r, fault.Invalid("inherit_env and processes apply only to a restore; give a snapshot_id or leave them out")
	}
	if req.NetworkPolicy == nil && groupDefault != nil && r.settings.NetworkPolicy.Type == apiv1.AllowAll {
		r.yieldTo(*groupDefault)
	}
	if req.NetworkPolicy == nil && groupDefault != nil && from != nil && from.imported && policy.Widens(*groupDefault, r.settings.NetworkPolicy) {
		r.settings.NetworkBounds = append(slices.Clip(r.settings.NetworkBounds), *groupDefault)
	}
	capTimeout(&r.settings, plan)

	var err error
	if r.widened, err = restrict(&r.settings, req.Restrictions, plan); err != nil {
		return r, err
	}
	r.widened = r.widened && from != nil
	r.settings.Size = cmp.Or(size, r.settings.Size)
	if req.StartCommand != nil {
		r.settings.StartCommand = optional(*req.StartCommand)
	}
	set(&r.settings.Defaults, req.Defaults)
	maps.Copy(r.env, req.Env)

	switch {
	case from == nil:
	case req.Processes != nil && *req.Processes && !from.processes:
		return r, errNoProcesses
	case r.processes && r.settings.Size != from.settings.Size:
		return r, fault.New(apiv1.ErrConflict, `processes come back only at their own size, %s; leave size out, or pass "processes": false to restore just the disk`, from.settings.Size)
	}
	return r, checkEnv(r.env)
}

// inherit starts from the source's settings, and notes those that req leaves alone.
func (r *resolved) inherit(size string, req apiv1.Overrides, from source) {
	r.settings, r.processes = from.settings, from.processes
	set(&r.processes, req.Processes)
	withEnv := from.fork
	set(&withEnv, req.InheritEnv)
	if withEnv {
		maps.Copy(r.env, from.env)
	}
	withSecrets := from.fork && req.Secrets == nil
	if withSecrets {
		r.secrets, r.headers = from.secrets, from.headers
	}
	r.inherited = withoutGiven(slices.Collect(maps.Keys(given(req.Restrictions))), req.Restrictions)
	for name, inherited := range map[string]bool{
		"size":          size == "",
		"start_command": req.StartCommand == nil && from.settings.StartCommand != nil,
		"defaults":      req.Defaults == nil && hasDefaults(from.settings.Defaults),
		"env":           withEnv && len(from.env) > 0,
		"secrets":       withSecrets && len(from.secrets) > 0,
	} {
		if inherited {
			r.inherited = append(r.inherited, name)
		}
	}
	slices.Sort(r.inherited)
}

func hasDefaults(d apiv1.Defaults) bool { return d.User != "" || d.Cwd != "" || len(d.Env) > 0 }

// given says which of the restrictions req replaces, by their names in the API.
func given(req apiv1.Restrictions) map[string]bool {
	return map[string]bool{
		"network_policy":       req.NetworkPolicy != nil,
		"timeout_seconds":      req.TimeoutSeconds != nil || req.TimeoutMinutes != nil,
		"on_timeout":           req.OnTimeout != nil,
		"idle_timeout_seconds": req.IdleTimeoutSeconds != nil,
		"auto_resume":          req.AutoResume != nil,
		"retention_seconds":    req.RetentionSeconds != nil,
	}
}

func withoutGiven(names []string, req apiv1.Restrictions) []string {
	replaced := given(req)
	return slices.DeleteFunc(names, func(name string) bool { return replaced[name] })
}

// yieldTo replaces allow_all with the group's default. Ranges that it denied stay denied.
func (r *resolved) yieldTo(groupDefault apiv1.NetworkPolicy) {
	open := r.settings.NetworkPolicy
	if !policy.Widens(groupDefault, open) {
		return // it is within the default already
	}
	if policy.Widens(open, groupDefault) {
		r.settings.NetworkBounds = append(slices.Clip(r.settings.NetworkBounds), open)
	}
	r.settings.NetworkPolicy = groupDefault
	r.inherited = slices.DeleteFunc(r.inherited, func(name string) bool { return name == "network_policy" })
}

// resolveRollback decides what a rollback keeps: all of the sandbox's settings,
// but a policy wider than the snapshot's only if the request says so.
func resolveRollback(kept *apiv1.Settings, snapshot apiv1.Settings, hasProcesses bool, req apiv1.Rollback) (processes, widened bool, err error) {
	processes = hasProcesses
	if set(&processes, req.Processes); processes && !hasProcesses {
		return false, false, errNoProcesses
	}
	if req.NetworkPolicy != nil {
		widened, err = restrict(kept, apiv1.Restrictions{NetworkPolicy: req.NetworkPolicy}, apiv1.Plan{})
		return processes, widened || widens(snapshot, kept.NetworkPolicy), err
	}
	for _, bound := range policies(snapshot) {
		if !slices.ContainsFunc(policies(*kept), func(p apiv1.NetworkPolicy) bool { return !policy.Widens(bound, p) }) {
			return false, false, fault.New(apiv1.ErrConflict,
				"the sandbox's network policy is wider than the snapshot's, %s; name the network_policy that the rollback is to have", describePolicy(bound))
		}
	}
	return processes, false, nil
}

var errNoProcesses = fault.New(apiv1.ErrInvalidState, "the source holds no processes; leave processes out, or use a runtime snapshot")

// restrict replaces the settings that req gives, and reports whether that widens the network.
func restrict(s *apiv1.Settings, req apiv1.Restrictions, plan apiv1.Plan) (widened bool, err error) {
	if req.NetworkPolicy != nil {
		next, err := policy.Normalize(*req.NetworkPolicy)
		if err != nil {
			return false, err
		}
		widened = widens(*s, next)
		s.NetworkPolicy, s.NetworkBounds = next, nil
	}
	timeout := req.TimeoutSeconds
	if req.TimeoutMinutes != nil {
		if timeout != nil {
			return false, fault.Invalid("give timeout_seconds or timeout_minutes, not both")
		}
		timeout = new(*req.TimeoutMinutes * 60)
	}
	if limit := plan.MaxTimeoutSeconds; timeout != nil && limit > 0 && (*timeout == 0 || *timeout > limit) {
		return false, fault.Invalid("the plan %s limits a run to %d seconds; ask for a timeout from 1 to that", plan.Name, limit)
	}
	set(&s.TimeoutSeconds, timeout)
	set(&s.OnTimeout, req.OnTimeout)
	set(&s.IdleTimeoutSeconds, req.IdleTimeoutSeconds)
	set(&s.AutoResume, req.AutoResume)
	set(&s.RetentionSeconds, req.RetentionSeconds)
	return widened, nil
}

// deny shuts ranges, and opens nothing.
func deny(s *apiv1.Settings, cidrs []string) (err error) {
	if len(cidrs) == 0 {
		return nil
	}
	all := policies(*s)
	i := slices.IndexFunc(all, func(p apiv1.NetworkPolicy) bool { return p.Type == apiv1.AllowAll })
	if i < 0 {
		i, all = len(all), append(all, apiv1.NetworkPolicy{Type: apiv1.AllowAll})
	}
	all[i].DenyCIDRs = slices.Concat(all[i].DenyCIDRs, cidrs)
	all[i], err = policy.Normalize(all[i])
	s.NetworkPolicy, s.NetworkBounds = all[0], all[1:]
	return err
}

// capTimeout brings a runtime limit that nobody asked for now within the plan's.
func capTimeout(s *apiv1.Settings, plan apiv1.Plan) {
	if limit := plan.MaxTimeoutSeconds; limit > 0 {
		s.TimeoutSeconds = min(cmp.Or(s.TimeoutSeconds, limit), limit)
	}
}

// policies returns all of a sandbox's own policies; traffic must pass each.
func policies(s apiv1.Settings) []apiv1.NetworkPolicy {
	return append([]apiv1.NetworkPolicy{s.NetworkPolicy}, s.NetworkBounds...)
}

// widens reports whether next allows anything that s does not.
func widens(s apiv1.Settings, next apiv1.NetworkPolicy) bool {
	return slices.ContainsFunc(policies(s), func(p apiv1.NetworkPolicy) bool { return policy.Widens(p, next) })
}
