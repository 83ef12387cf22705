package console

import (
	"cmp"
	"encoding/json/v2"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

func showNetwork(v *visit) error {
	return v.showTab("network", func(sb apiv1.Sandbox, with data) error {
		log, logErr := v.Manager.ListEvents(v.caller, sb.ID, apiv1.EventFilter{Type: cmp.Or(verdicts[v.query("verdict")], "egress")}, v.page(pageSize))
		refusals, err := v.Manager.Refusals(v.caller, sb.ID)
		group, _ := v.Manager.GetGroup(v.caller, sb.GroupID) // An ended sandbox may outlast it.
		with["Log"], with["Refusals"], with["Ceiling"] = log, refusals, group.NetworkCeiling
		return cmp.Or(logErr, err)
	})
}

var verdicts = map[string]string{"allowed": apiv1.EventEgressAllowed, "refused": apiv1.EventEgressDenied}

func allowRefused(v *visit) error {
	return v.then("", v.Manager.AllowRefused(v.caller, v.id, v.form("event")))
}

func removeRule(v *visit) error {
	rule, err := readRule(v.form("rule"))
	if err != nil {
		return err
	}
	return v.then("", v.Manager.RemoveRule(v.caller, v.id, rule))
}

// readRule reads a host, or any rule as the API's JSON.
func readRule(written string) (rule apiv1.Rule, _ error) {
	if !strings.HasPrefix(written, "{") {
		return apiv1.Rule{Host: written}, nil
	}
	if json.Unmarshal([]byte(written), &rule) != nil {
		return rule, fault.Invalid(`%.100s is not a rule; write a host, or JSON such as {"cidr":"198.51.100.0/24","ports":[443]}`, written)
	}
	return rule, nil
}
