// Package policy validates, compares and applies network policies. It does no
// I/O: the gateway brings the names and addresses, and acts on the verdicts.
package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	maxRules = 1000 // rules or deny_cidrs of one policy
	maxPorts = 1000 // ports of one rule
)

// Normalize returns p in canonical form, without duplicates. Whatever could be
// read in two ways is a fault.Invalid that shows how to write it.
func Normalize(p apiv1.NetworkPolicy) (apiv1.NetworkPolicy, error) {
	out, err := normalize(p)
	if err != nil {
		return apiv1.NetworkPolicy{Type: apiv1.DenyAll}, fault.Invalid("invalid network policy: %v", err)
	}
	return out, nil
}

func normalize(p apiv1.NetworkPolicy) (apiv1.NetworkPolicy, error) {
	out := apiv1.NetworkPolicy{Type: p.Type}
	switch {
	case p.Type != apiv1.AllowAll && p.Type != apiv1.DenyAll && p.Type != apiv1.AllowList:
		return out, fmt.Errorf(`type is %.40q; write "allow_all", "deny_all" or "allow_list"`, p.Type)
	case len(p.Rules) > 0 && p.Type != apiv1.AllowList:
		return out, fmt.Errorf(`%s takes no rules; write {"type":"allow_list","rules":["api.example.com"]}`, p.Type)
	case len(p.DenyCIDRs) > 0 && p.Type != apiv1.AllowAll:
		return out, fmt.Errorf(`%s takes no deny_cidrs; write {"type":"allow_all","deny_cidrs":["203.0.113.0/24"]}`, p.Type)
	case len(p.Rules) > maxRules || len(p.DenyCIDRs) > maxRules:
		return out, fmt.Errorf("more than %d entries; use wildcards or wider ranges", maxRules)
	}

	type identity struct{ host, protocol, cidr, ports string }
	seen := map[identity]bool{}
	for i, written := range p.Rules {
		rule, err := normalizeRule(written)
		if err != nil {
			return out, fmt.Errorf("rules[%d]: %w", i, err)
		}
		if id := (identity{rule.Host, rule.Protocol, rule.CIDR, fmt.Sprint(rule.Ports)}); !seen[id] {
			seen[id] = true
			out.Rules = append(out.Rules, rule)
		}
	}
	for i, written := range p.DenyCIDRs {
		cidr, err := normalizeCIDR(written)
		if err != nil {
			return out, fmt.Errorf("deny_cidrs[%d]: %w", i, err)
		}
		if !slices.Contains(out.DenyCIDRs, cidr) {
			out.DenyCIDRs = append(out.DenyCIDRs, cidr)
		}
	}
	return out, nil
}

func normalizeRule(r apiv1.Rule) (apiv1.Rule, error) {
	switch {
	case r.Host != "" && r.CIDR != "":
		return r, errors.New(`host and cidr do not go together; write two rules: {"host":"api.example.com"}, {"cidr":"203.0.113.0/24"}`)
	case r.Host != "":
		return normalizeHostRule(r)
	case r.CIDR != "":
		return normalizeCIDRRule(r)
	}
	return r, errors.New(`the rule names nothing; write {"host":"api.example.com"} or {"cidr":"203.0.113.0/24"}`)
}

func normalizeHostRule(r apiv1.Rule) (apiv1.Rule, error) {
	if r.Ports != nil {
		return r, errors.New(`a host rule takes no ports: it allows HTTPS on 443, or HTTP on 80; for other ports write ` + portExample)
	}
	host, err := parseHost(r.Host)
	if err != nil {
		return r, err
	}
	switch strings.ToLower(r.Protocol) {
	case "", apiv1.ProtocolHTTPS:
		return apiv1.Rule{Host: host}, nil
	case apiv1.ProtocolHTTP:
		if strings.Contains(r.Host, "://") {
			return r, fmt.Errorf(`the URL says https and the protocol http; write {"host":%q,"protocol":"http"}`, host)
		}
		return apiv1.Rule{Host: host, Protocol: apiv1.ProtocolHTTP}, nil
	}
	return r, fmt.Errorf(`protocol is %.40q; write "https" or "http", or for other protocols %s`, r.Protocol, portExample)
}

func normalizeCIDRRule(r apiv1.Rule) (apiv1.Rule, error) {
	cidr, err := normalizeCIDR(r.CIDR)
	switch {
	case err != nil:
		return r, err
	case r.Protocol != "":
		return r, fmt.Errorf(`a cidr rule takes no protocol: it allows TCP and UDP; write {"cidr":%q,"ports":[443]}`, cidr)
	case r.Ports != nil && len(r.Ports) == 0:
		return r, fmt.Errorf(`ports is empty; write {"cidr":%q,"ports":[443]}, or leave ports out to allow all of them`, cidr)
	case len(r.Ports) > maxPorts:
		return r, fmt.Errorf("more than %d ports; leave ports out to allow all of them", maxPorts)
	}
	for _, port := range r.Ports {
		if port < 1 || port > 65535 {
			return r, fmt.Errorf("%d is not a port; write a number from 1 to 65535", port)
		}
	}
	return apiv1.Rule{CIDR: cidr, Ports: slices.Compact(slices.Sorted(slices.Values(r.Ports)))}, nil
}

// normalizeCIDR accepts an IPv4 range, or one address.
func normalizeCIDR(s string) (string, error) {
	prefix, err := netip.ParsePrefix(s)
	if addr, addrErr := netip.ParseAddr(s); addrErr == nil {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch {
	case err != nil:
		return "", fmt.Errorf(`%.60q is not an address range; write it like "203.0.113.0/24"`, s)
	case !prefix.Addr().Is4():
		return "", fmt.Errorf(`%.60q is IPv6, which sandboxes do not have; write an IPv4 range like "203.0.113.0/24"`, s)
	case prefix != prefix.Masked():
		return "", fmt.Errorf(`%q has host bits set; write "%s" for the range or "%s/32" for the one address`, s, prefix.Masked(), prefix.Addr())
	case s == "0.0.0.0":
		return "", errors.New(`"0.0.0.0" is not a destination; write "0.0.0.0/0" for every address`)
	}
	return prefix.String(), nil
}
