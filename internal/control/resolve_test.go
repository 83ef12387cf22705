package control

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/policy"
)

var somePolicy = rapid.SampledFrom([]apiv1.NetworkPolicy{
	{Type: apiv1.AllowAll},
	{Type: apiv1.AllowAll, DenyCIDRs: []string{"8.0.0.0/8"}},
	{Type: apiv1.AllowAll, DenyCIDRs: []string{"9.0.0.0/8"}},
	{Type: apiv1.DenyAll},
	{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "a.test"}}},
	{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "a.test"}, {Host: "b.test"}}},
	{Type: apiv1.AllowList, Rules: []apiv1.Rule{{CIDR: "8.0.0.0/7"}}},
})

// reachable lists what the gateway's matcher lets through. No packet is sent.
func reachable(t *rapid.T, all ...apiv1.NetworkPolicy) (targets []string) {
	matcher, err := policy.Compile(all, nil)
	require.NoError(t, err)
	for _, address := range []string{"8.1.1.1:443", "9.1.1.1:443", "11.1.1.1:443"} {
		dst := netip.MustParseAddrPort(address)
		if matcher.Address(dst) == nil {
			targets = append(targets, address)
		}
		for _, host := range []string{"a.test", "b.test"} {
			if matcher.HostAt(host, dst) == nil {
				targets = append(targets, host+" at "+address)
			}
		}
	}
	return targets
}

func TestInheritanceOnlyRestricts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from := source{settings: defaultSettings(), env: map[string]string{"TOKEN": "x"}, secrets: []string{"s"}}
		from.settings.NetworkPolicy = somePolicy.Draw(t, "policy")
		from.settings.TimeoutSeconds = rapid.Int64Range(1, 3*day).Draw(t, "timeout")
		for range rapid.IntRange(1, 5).Draw(t, "generations") {
			from.fork, from.processes = rapid.Bool().Draw(t, "fork"), rapid.Bool().Draw(t, "processes")
			groupDefault := rapid.Ptr(somePolicy, true).Draw(t, "default")
			plan := BuiltinPlans()[rapid.SampledFrom([]string{DefaultPlan, "metered"}).Draw(t, "plan")]
			r, err := resolve("", apiv1.Overrides{}, &from, groupDefault, plan)
			require.NoError(t, err)

			now := reachable(t, policies(r.settings)...)
			require.Subset(t, reachable(t, policies(from.settings)...), now)
			if groupDefault != nil && from.settings.NetworkPolicy.Type == apiv1.AllowAll {
				require.Subset(t, reachable(t, *groupDefault), now)
			}
			require.False(t, r.widened)
			require.Positive(t, r.settings.TimeoutSeconds)
			require.LessOrEqual(t, r.settings.TimeoutSeconds, from.settings.TimeoutSeconds)
			require.Equal(t, from.processes, r.processes)
			require.Equal(t, from.fork, len(r.env) > 0)
			require.Equal(t, from.fork, len(r.secrets) > 0)
			from.settings = r.settings
		}
	})
}

func TestWideningIsNeverSilent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func() apiv1.Settings {
			s := defaultSettings()
			s.NetworkPolicy, s.NetworkBounds = somePolicy.Draw(t, "policy"), rapid.SliceOfN(somePolicy, 0, 1).Draw(t, "bounds")
			return s
		}
		captured, named := draw(), somePolicy.Draw(t, "named")
		allowed := reachable(t, policies(captured)...)

		r, err := resolve("", apiv1.Overrides{Restrictions: apiv1.Restrictions{NetworkPolicy: &named}}, &source{settings: captured}, nil, apiv1.Plan{})
		require.NoError(t, err)
		require.NotContains(t, r.inherited, "network_policy")
		if !r.widened {
			require.Subset(t, allowed, reachable(t, policies(r.settings)...))
		}

		present := draw()
		if _, _, err := resolveRollback(&present, captured, false, apiv1.Rollback{}); err == nil {
			require.Subset(t, allowed, reachable(t, policies(present)...))
		}
	})
}
