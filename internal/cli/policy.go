package cli

import (
	"encoding/json/v2"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
)

// policyFlags describe one network policy. A command with two gives each a prefix.
type policyFlags struct {
	prefix        string
	allow, deny   []string
	network, file string
}

func (f *policyFlags) register(cmd *cobra.Command, prefix string) {
	f.prefix = prefix
	cmd.Flags().StringArrayVar(&f.allow, prefix+"allow", nil, "allow only these: `HOST`, *.HOST, http://HOST or CIDR[:PORT,...] (repeatable)")
	completedFlag(cmd, &f.network, prefix+"network", "the policy's `type`: allow_all, deny_all or allow_list", oneOf(apiv1.AllowAll, apiv1.DenyAll, apiv1.AllowList))
	cmd.Flags().StringSliceVar(&f.deny, prefix+"deny", nil, "with allow_all, keep a `CIDR` shut (repeatable)")
	completedFlag(cmd, &f.file, prefix+"policy", "read the policy from a JSON `file`, such as 'policy suggest' prints", completeFile)
}

// read returns the policy, or nil if no flag gave one. The server judges the rules themselves.
func (f *policyFlags) read(s *session) (*apiv1.NetworkPolicy, error) {
	var policy apiv1.NetworkPolicy
	switch {
	case f.file != "" && f.network != "":
		return nil, fmt.Errorf("give --%snetwork or --%[1]spolicy, not both", f.prefix)
	case f.file != "":
		text, err := s.readTextFile(f.file)
		if err == nil {
			err = json.Unmarshal([]byte(text), &policy, json.RejectUnknownMembers(true))
		}
		if err != nil {
			return nil, fmt.Errorf("policy file %s: %w\n"+`A policy looks like {"type": "allow_list", "rules": ["api.example.com"]}`, f.file, err)
		}
	case f.network == "none": // As docker spells it.
		policy.Type = apiv1.DenyAll
	case f.network != "":
		policy.Type = strings.ReplaceAll(f.network, "-", "_")
	case len(f.allow) > 0:
		policy.Type = apiv1.AllowList
	case len(f.deny) > 0:
		// Assuming allow_all here could widen a policy that would be inherited or kept.
		return nil, fmt.Errorf("--%sdeny needs --%[1]snetwork allow_all", f.prefix)
	default:
		return nil, nil
	}
	switch {
	case policy.Type != apiv1.AllowAll && policy.Type != apiv1.DenyAll && policy.Type != apiv1.AllowList:
		return nil, fmt.Errorf("the network policy's type is %q; it must be allow_all, deny_all or allow_list", policy.Type)
	case len(f.allow) > 0 && policy.Type != apiv1.AllowList:
		return nil, fmt.Errorf("--%sallow makes an allow_list, so it cannot go with %s", f.prefix, policy.Type)
	}
	for _, text := range f.allow {
		rules, err := parseRules(text)
		if err != nil {
			return nil, fmt.Errorf("--%sallow %s: %w", f.prefix, text, err)
		}
		policy.Rules = append(policy.Rules, rules...)
	}
	policy.DenyCIDRs = append(policy.DenyCIDRs, f.deny...)
	return &policy, nil
}

// parseRules reads one --allow: an address or range with optional ports, or hosts separated by commas.
func parseRules(text string) ([]apiv1.Rule, error) {
	cidr, ports, hasPorts := strings.Cut(text, ":")
	address, _, isRange := strings.Cut(cidr, "/")
	if _, err := netip.ParseAddr(address); err != nil {
		return hostRules(text), nil
	}
	if !isRange {
		cidr += "/32"
	}
	rule := apiv1.Rule{CIDR: cidr}
	if hasPorts {
		for port := range strings.SplitSeq(ports, ",") {
			n, err := strconv.ParseUint(port, 10, 16)
			if err != nil || n == 0 {
				return nil, fmt.Errorf("%q is not a port; write ports as in 203.0.113.0/24:22,5432", port)
			}
			rule.Ports = append(rule.Ports, int(n))
		}
	}
	return []apiv1.Rule{rule}, nil
}

func hostRules(text string) (rules []apiv1.Rule) {
	for host := range strings.SplitSeq(text, ",") {
		rule := apiv1.Rule{Host: strings.TrimSpace(host)}
		if rest, ok := strings.CutPrefix(strings.ToLower(rule.Host), "http://"); ok {
			rule = apiv1.Rule{Host: strings.TrimSuffix(rest, "/"), Protocol: apiv1.ProtocolHTTP}
		}
		rules = append(rules, rule)
	}
	return rules
}

// summarizePolicy fits a policy into a cell.
func summarizePolicy(policy *apiv1.NetworkPolicy) string {
	switch {
	case policy == nil:
		return blank
	case policy.Type == apiv1.AllowList:
		return fmt.Sprintf("%s(%d)", policy.Type, len(policy.Rules))
	}
	return policy.Type
}

func policyCommand() *cobra.Command {
	cmd := parent("policy", "Work out network policies", inspecting(&cobra.Command{
		Use:   "suggest SANDBOX",
		Short: "Print the allow-list that a sandbox's traffic so far would need",
		Long: `Print the allow-list that a sandbox's traffic so far would need.

The code in the sandbox chose these hosts, so read the list before you use it.`,
		Example: `  amberbox policy suggest dev > policy.json
  amberbox run --policy policy.json -- ./build.sh`,
		ValidArgsFunction: firstArg(completeSandbox),
	}, onSandbox(func(s *session, id string) (*apiv1.NetworkPolicy, error) { return s.api.SuggestPolicy(s.ctx, id) })))
	cmd.Aliases = nil
	return cmd
}
