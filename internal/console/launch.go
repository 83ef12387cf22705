package console

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// showLaunch shows the form that creates a sandbox, or restores a snapshot.
func showLaunch(v *visit) error {
	req := apiv1.CreateSandbox{SnapshotID: v.query("snapshot")}
	with := v.forecast(req, nil)
	with["Sizes"] = v.Manager.Sizes()
	if req.SnapshotID != "" {
		s, err := v.Manager.GetSnapshot(v.caller, req.SnapshotID)
		with["Snapshot"] = s
		return v.show("launch", with, err)
	}
	groups, err := v.Manager.ListGroups(v.caller, apiv1.Page{Limit: 1000})
	with["Groups"] = groups.Data
	return v.show("launch", with, err)
}

// showForecast follows the form as it is filled in. It is a POST, since env values belong in no URL.
func showForecast(v *visit) error { return v.show("forecast", v.forecast(v.readLaunch()), nil) }

func (v *visit) forecast(req apiv1.CreateSandbox, err error) data {
	var f control.Forecast
	if err == nil {
		f, err = v.Manager.ForecastSandbox(v.caller, req)
	}
	return data{"Forecast": f, "Problem": v.problem(err), "Restore": req.SnapshotID != ""}
}

func launch(v *visit) error {
	req, err := v.readLaunch()
	if err != nil {
		return err
	}
	sb, err := v.api.CreateSandbox(v.ctx, req)
	if err != nil {
		return err
	}
	return v.then(sandboxPage(sb.ID), nil)
}

// readLaunch returns the form's request. What is blank is left out of it.
func (v *visit) readLaunch() (apiv1.CreateSandbox, error) {
	req := apiv1.CreateSandbox{SnapshotID: v.form("snapshot"), Image: v.form("image"), GroupID: v.form("group"), Size: v.form("size")}
	req.Name, req.Secrets = v.form("name"), strings.Fields(strings.ReplaceAll(v.form("secrets"), ",", " "))
	if v.form("inherit_env") != "" {
		req.InheritEnv = new(true)
	}
	if v.form("disk_only") != "" {
		req.Processes = new(false)
	}
	var errs [4]error
	req.NetworkPolicy, errs[0] = readPolicy(v.form("network"), v.form("rules"))
	req.TimeoutSeconds, errs[1] = readSeconds("runtime limit", v.form("timeout"), v.form("timeout_unit"))
	req.IdleTimeoutSeconds, errs[2] = readSeconds("idle timeout", v.form("idle"), v.form("idle_unit"))
	req.Env, errs[3] = readEnv(v.r.PostFormValue("env"))
	return req, cmp.Or(errs[:]...)
}

func readPolicy(kind, rules string) (*apiv1.NetworkPolicy, error) {
	if kind == "" {
		return nil, nil
	}
	policy := &apiv1.NetworkPolicy{Type: kind}
	for line := range strings.Lines(rules) {
		// The field is hidden for other types, and may still hold text.
		if line = strings.TrimSpace(line); line != "" && kind == apiv1.AllowList {
			rule, err := readRule(line)
			if err != nil {
				return nil, err
			}
			policy.Rules = append(policy.Rules, rule)
		}
	}
	return policy, nil
}

func readSeconds(what, count, unit string) (*int64, error) {
	if count == "" {
		return nil, nil
	}
	n, err := strconv.ParseUint(count, 10, 32)
	seconds := map[string]int64{"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}[unit]
	if err != nil || seconds == 0 {
		return nil, fault.Invalid("the %s must be a whole number of seconds, minutes, hours or days, or 0 for none", what)
	}
	return new(int64(n) * seconds), nil
}

// readEnv reads lines of NAME=value. Its error quotes none, since it may be a value.
func readEnv(written string) (map[string]string, error) {
	env := map[string]string{}
	for i, line := range strings.Split(written, "\n") {
		name, value, ok := strings.Cut(strings.TrimSuffix(line, "\r"), "=")
		if name = strings.TrimSpace(name); !ok && name == "" {
			continue
		} else if !ok || strings.ContainsAny(name, " \t") {
			return nil, fault.Invalid("line %d of the environment is not of the form NAME=value", i+1)
		}
		env[name] = value
	}
	return env, nil
}
