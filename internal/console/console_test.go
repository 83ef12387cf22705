package console

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/wire"
)

func TestCookieIsSecureOverHTTPS(t *testing.T) {
	d := &door{Config: Config{PublicURL: "https://api.example.com"}}
	for name, r := range map[string]*http.Request{
		"__Host-amberbox":     {Host: "api.example.com"},
		"__Host-amberbox8443": {Host: "example.com:8443", TLS: &tls.ConnectionState{}},
		"amberbox7340":        {Host: "127.0.0.1:7340"},
	} {
		assert.Equal(t, name, d.cookie(r).Name)
		assert.Equal(t, strings.HasPrefix(name, "__Host-"), d.cookie(r).Secure, name)
	}
}

func TestForestPutsEachSnapshotBelowItsParent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		snapshots := make([]apiv1.Snapshot, 1+random.IntN(30))
		for i := range snapshots {
			snapshots[i] = apiv1.Snapshot{ID: fmt.Sprint(i), Status: []string{apiv1.SnapshotAvailable, apiv1.SnapshotDeleted}[random.IntN(2)]}
			if random.IntN(5) > 0 { // Some parents are beyond the page.
				snapshots[i].ParentID = new(fmt.Sprint(i + 1 + random.IntN(5)))
			}
		}
		var drawn []string
		var walk func(b branch, above string)
		walk = func(b branch, above string) {
			for _, s := range b.Snapshots {
				require.True(t, s.ParentID == nil && above == "" || s.ParentID != nil && *s.ParentID == above)
				drawn, above = append(drawn, s.ID), s.ID
			}
			require.NotEqual(t, 1, len(b.Branches))
			for _, below := range b.Branches {
				walk(below, above)
			}
		}
		for _, tree := range forest(snapshots) {
			walk(tree, tree.From)
		}
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(drawn))), len(drawn))
		for _, s := range snapshots {
			require.True(t, s.Status == apiv1.SnapshotDeleted || slices.Contains(drawn, s.ID))
		}
	}
}

func FuzzReadEnv(f *testing.F) {
	for _, seed := range []string{"A=1\r\n\r\n B = x=y \n", "export A=1", "lone", "=", "A=\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		env, err := readEnv(written)
		if err != nil {
			require.Regexp(t, `^line \d+ of the environment is not of the form NAME=value$`, err.Error())
		}
		for name, value := range env {
			require.Contains(t, written, "="+value)
			require.False(t, strings.ContainsAny(name, "= \n") || strings.Contains(value, "\n"))
		}
	})
}

func FuzzReadPolicy(f *testing.F) {
	f.Add(" a.test\r\n\r\n" + `{"cidr":"198.51.100.0/24","ports":[443]}`)
	f.Fuzz(func(t *testing.T, written string) {
		if policy, err := readPolicy(apiv1.AllowList, written); err == nil {
			require.Equal(t, strings.TrimSpace(written) == "", len(policy.Rules) == 0)
		} else {
			require.ErrorContains(t, err, "is not a rule")
		}
	})
}

func TestAPageShowsTheStartOfAFile(t *testing.T) {
	for limit, unit := range map[int]string{256 << 10: "x", 5000: "x\n"} {
		for _, n := range []int{limit, limit + 1} {
			host, guest := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, guest) }()
			go func() {
				c := wire.NewConn(guest)
				_ = errors.Join(c.SendJSON(wire.Message, wire.File{}), c.Send(wire.Data, 0, []byte(strings.Repeat(unit, n))), c.SendEnd(), c.Flush())
			}()
			p, err := excerpt(t.Context(), agent.New(func(context.Context) (net.Conn, error) { return host, nil }, "", agent.Defaults{}), "a")
			require.NoError(t, err)
			require.Equal(t, n > limit, p.Cut)
		}
	}
}
