package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/store"
)

// configure reads a config file, the environment and flags as serve does.
func configure(t *testing.T, file string, args ...string) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "amberbox.toml")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	var c Config
	flags := c.Flags()
	require.NoError(t, flags.Parse(append(args, "--config", path)))
	if err := c.Fill(flags); err != nil {
		return c, err
	}
	return c, c.Plans.check(c.Sizes)
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	t.Setenv("AMBERBOX_LISTEN", "variable")
	t.Setenv("AMBERBOX_DATA_DIR", "variable")
	t.Setenv("AMBERBOX_EGRESS_ALLOW_CIDR", "10.2.0.0/16,10.3.0.0/16")
	c, err := configure(t, "listen = 'file'\ndata-dir = 'file'\npool-dir = 'file'\negress-allow-cidr = ['10.1.0.0/16']", "--listen", "flag")
	require.NoError(t, err)
	require.Equal(t, []string{"flag", "variable", "file", "text"}, []string{c.Listen, c.DataDir, c.PoolDir, c.LogFormat})
	require.Equal(t, []string{"10.2.0.0/16", "10.3.0.0/16"}, c.EgressAllowCIDRs)

	t.Setenv("AMBERBOX_POOL_SIZE", "many")
	_, err = configure(t, "")
	require.ErrorContains(t, err, "AMBERBOX_POOL_SIZE")
}

func TestDocumentedConfig(t *testing.T) {
	doc, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	_, example, _ := strings.Cut(string(doc), "```toml\n")
	example, _, _ = strings.Cut(example, "```")
	utf16 := "\xfe\xff\x00" + strings.Join(strings.Split(example, ""), "\x00")
	for _, text := range []string{example, "\uFEFF" + strings.ReplaceAll(example, "\n", "\r\n"), strings.ReplaceAll(example, "\n", "\r"), utf16} {
		c, err := configure(t, text)
		require.NoError(t, err)
		require.EqualValues(t, 20<<30, c.MinFreeDisk)
		require.Equal(t, store.Caps{CPUs: 1, MemoryBytes: 512 << 20, DiskBytes: 5 << 30, Processes: 256}, c.Sizes["tiny"])
		require.EqualValues(t, 2, c.Plans["trial"].AccountSandboxes)
		require.Contains(t, c.Plans, "metered")
	}
	cluster, err := os.ReadFile("../../docs/cluster.md")
	require.NoError(t, err)
	new(Config).NodeFlags().VisitAll(func(f *pflag.Flag) {
		require.True(t, strings.Contains(string(doc)+string(cluster), f.Name+"`"), "document %s", f.Name)
	})
}

func TestBadConfig(t *testing.T) {
	for text, want := range map[string]string{
		`lisen = "x"`:                            `unknown key "lisen"`,
		`data_dir = "x"`:                         "write it as data-dir",
		`config = "other.toml"`:                  `unknown key "config"`,
		"[server]\nlisten = 'x'":                 `unknown key "server"`,
		"[plans.a]\nsnapshot = 1":                `unknown key "a.snapshot"`,
		"[sizes.a]\ncpu = 1":                     `unknown key "a.cpu"`,
		"[sizes.a]\ncpus = 1":                    "memory of 128MiB or more",
		"[plans.a]\nsnapshots = '1'":             "a.snapshots has the wrong type",
		"[plans.a]\nsnapshots = -1":              "negative",
		"[plans.a]\nprepaid = true":              "needs price-micros",
		"[plans.a]\nprice-micros = {smal = 1}":   `"smal", which is not a size`,
		"listen = “a”":                           "line 1 has a curly quote",
		"\nlisten\u00a0= 'a'":                    "line 2 has a curly quote, a no-break space",
		"listen = 7340":                          "listen: give text in quotes",
		"listen = ['a', 'b']":                    "not a list",
		"pool-size = 1.5":                        "pool-size",
		"min-free-disk = 'lots'":                 "not a size",
		"min-free-disk = '1,5GiB'":               "not a size",
		"log-level = 'loud'":                     "log-level",
		"pool-size = 1\nlisten = 127.0.0.1:7340": "line 2",
	} {
		_, err := configure(t, text)
		require.ErrorContains(t, err, want, text)
	}
}

func TestLimitsOfASize(t *testing.T) {
	for size, fits := range map[[4]int]bool{
		{1, 128 << 20, 16 << 20, 16}: true, {1024, 1 << 40, 1 << 40, 32768}: true,
		{0, 128 << 20, 16 << 20, 16}: false, {1025, 1 << 40, 1 << 40, 32768}: false,
		{1, 128<<20 - 1, 16 << 20, 16}: false, {1, 128 << 20, 16<<20 - 1, 16}: false,
		{1, 128 << 20, 16 << 20, 15}: false, {1024, 1 << 40, 1 << 40, 32769}: false,
	} {
		_, err := configure(t, fmt.Sprintf("[sizes.a]\ncpus = %d\nmemory = %d\ndisk = %d\nprocesses = %d", size[0], size[1], size[2], size[3]))
		require.Equal(t, fits, err == nil, "%v: %v", size, err)
	}
}

func FuzzConfigFile(f *testing.F) {
	f.Add("pool-size = 2\negress-allow-cidr = ['10.1.0.0/16']\n[sizes.a]\ncpus = 1\nmemory = '1GiB'\ndisk = 1_000_000_000\n[plans.a]\nsnapshots = 1")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := configure(t, text); err == nil {
			for _, size := range c.Sizes {
				require.Positive(t, min(int64(size.CPUs), size.MemoryBytes, size.DiskBytes, int64(size.Processes)))
			}
		}
	})
}
