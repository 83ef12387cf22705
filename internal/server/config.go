package server

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/text"
)

// The defaults that a client on this host relies on.
const (
	DefaultDataDir = "/var/lib/amberbox"
	DefaultListen  = "127.0.0.1:7340"
)

const defaultNodeListen = ":7341"

// Config is a server's settings.
type Config struct {
	File string

	DataDir, PoolDir, RuntimeDir string
	Listen, TLSCert, TLSKey      string
	PreviewDomain, PublicURL     string
	BaseImage                    string
	PoolSize                     int
	MinFreeMemory, MinFreeDisk   byteSize

	EgressResolver, EgressProxy string
	EgressAllowCIDRs            []string

	DatabaseURL, ObjectStore, ClusterDir string
	CollectEvery                         time.Duration
	// These are a node's.
	Name, Advertise string
	Lease           time.Duration
	DrainOnStop     bool

	LogLevel  slog.Level
	LogFormat string

	Sizes sizes
	Plans plans
}

// Flags sets c to the defaults, and returns the flags that change it.
func (c *Config) Flags() *pflag.FlagSet {
	*c = Config{MinFreeMemory: 512 << 20, MinFreeDisk: 2 << 30, Sizes: control.BuiltinSizes(), Plans: control.BuiltinPlans()}
	f := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.SortFlags = false
	f.StringVar(&c.File, "config", "", "TOML `file` whose keys are the names of these flags")
	f.StringVar(&c.DataDir, "data-dir", DefaultDataDir, "`folder` for all that the server stores")
	f.StringVar(&c.Listen, "listen", DefaultListen, "`address` of the API")
	f.StringVar(&c.TLSCert, "tls-cert", "", "PEM `file` with the certificate chain, to serve HTTPS")
	f.StringVar(&c.TLSKey, "tls-key", "", "PEM `file` with the certificate's key")
	f.StringVar(&c.PreviewDomain, "preview-domain", "localhost", "`domain` under which each exposed port gets a name")
	f.StringVar(&c.PublicURL, "public-url", "", "`URL` of a proxy before this server, whose scheme and port the ports' URLs take")
	f.StringVar(&c.BaseImage, "base-image", "", "image archive or layout `path` to use as base, which is otherwise built on the first start")
	f.IntVar(&c.PoolSize, "pool-size", 8, "booted sandboxes of the default image and size to keep ready")
	f.StringVar(&c.PoolDir, "pool-dir", "", "btrfs `mount` for the sandboxes' disks, instead of a file in the data folder")
	f.StringVar(&c.RuntimeDir, "runtime-dir", "", "`folder` with gVisor and the guest (default: amberbox-runtime beside this program)")
	f.Var(&c.MinFreeMemory, "min-free-memory", "suspend idle sandboxes and refuse new ones below this")
	f.Var(&c.MinFreeDisk, "min-free-disk", "suspend idle sandboxes and refuse new work below this")
	f.StringVar(&c.EgressResolver, "egress-resolver", "", "DNS server `address` for sandboxes (default: the host's)")
	f.StringSliceVar(&c.EgressAllowCIDRs, "egress-allow-cidr", nil, "private or other special `range` that policies may allow; repeatable")
	f.StringVar(&c.EgressProxy, "egress-proxy", "", "`URL` of an HTTP proxy for sandboxes' connections")
	f.StringVar(&c.DatabaseURL, "database-url", "", "`URL` of a cluster's PostgreSQL database")
	f.StringVar(&c.ObjectStore, "object-store", "", "`URL` of a cluster's bucket, such as s3://amberbox?endpoint=https://s3.example.com")
	f.StringVar(&c.ClusterDir, "cluster-dir", "", "`folder` with a cluster's keys, from 'amberbox cluster init'")
	f.DurationVar(&c.CollectEvery, "collect-every", 10*time.Minute, "how often a replica removes unneeded objects from the bucket")
	f.TextVar(&c.LogLevel, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	f.StringVar(&c.LogFormat, "log-format", "text", "text or json")
	f.Var(&c.Sizes, "sizes", `further sizes, such as 'tiny = {cpus = 1, memory = "512MiB", disk = "5GiB"}'`)
	f.Var(&c.Plans, "plans", `further plans, such as 'trial = {account-sandboxes = 2}'`)
	return f
}

// NodeFlags is Flags for a cluster's node.
func (c *Config) NodeFlags() *pflag.FlagSet {
	f := c.Flags()
	f.StringVar(&c.Name, "name", "", "the node's `name`, fixed at its first start (default: the host's)")
	f.StringVar(&c.Advertise, "advertise", "", "`address` by which replicas and other nodes reach it (default: the host's name, and listen's port)")
	f.DurationVar(&c.Lease, "lease", 30*time.Second, "how long it may be cut off from the database, or stopped, before it is lost")
	f.BoolVar(&c.DrainOnStop, "drain-on-stop", false, "move its sandboxes away before it stops")
	listen := f.Lookup("listen")
	c.Listen, listen.DefValue, listen.Usage = defaultNodeListen, defaultNodeListen, "`address` for the cluster's other members"
	for _, name := range []string{"tls-cert", "tls-key", "collect-every"} {
		f.Lookup(name).Hidden = true
	}
	return f
}

// Fill gives the flags that were not on the command line their values from
// AMBERBOX_* variables, or else from the config file.
func (c *Config) Fill(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := "AMBERBOX_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !f.Changed {
			if setErr := flags.Set(f.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
			}
		}
	})
	if err != nil || c.File == "" {
		return err
	}
	if err := fillFromFile(flags, c.File); err != nil {
		return fmt.Errorf("config file %s: %w", c.File, err)
	}
	return nil
}

func fillFromFile(flags *pflag.FlagSet, file string) error {
	content, err := text.ReadFile(file)
	if err != nil {
		return err
	}
	var settings map[string]any
	if err := decodeTOML([]byte(text.WithUnixLineEnds(content)), &settings); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
		flag := flags.Lookup(name)
		switch {
		case flag == nil || name == "config":
			return fmt.Errorf("unknown key %q; the keys are the flags of 'amberbox serve --help'", key)
		case name != key:
			return fmt.Errorf("unknown key %q; write it as %s", key, name)
		case flag.Changed:
			continue
		}
		if err := setFromTOML(flag.Value, settings[key]); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func setFromTOML(flag pflag.Value, value any) error {
	_, takesList := flag.(pflag.SliceValue)
	switch v := value.(type) {
	case []any:
		if !takesList {
			return errors.New("give one value, not a list")
		}
		var err error
		for _, item := range v {
			err = errors.Join(err, flag.Set(fmt.Sprint(item)))
		}
		return err
	case map[string]any:
		if flag.Type() != tableType {
			return errors.New("give one value, not a table")
		}
		table, err := toml.Marshal(v)
		return errors.Join(err, flag.Set(string(table)))
	case string:
		return flag.Set(v)
	}
	if flag.Type() == "string" {
		return errors.New("give text in quotes")
	}
	return flag.Set(fmt.Sprint(value))
}

// decodeTOML refuses unknown keys, and says where an error is.
func decodeTOML(text []byte, v any) error {
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(v)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		return fmt.Errorf("unknown key %q", strings.Join(unknown.Errors[0].Key(), "."))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		if key := bad.Key(); strings.Contains(err.Error(), "cannot decode") && len(key) > 0 {
			return fmt.Errorf("%s has the wrong type; write numbers and true or false without quotes", strings.Join(key, "."))
		}
		line, column := bad.Position()
		if lines := bytes.Split(text, []byte("\n")); line <= len(lines) && column <= len(lines[line-1]) && lines[line-1][column-1] >= utf8.RuneSelf {
			return fmt.Errorf("line %d has a curly quote, a no-break space or text that is not UTF-8; type it again, and save it as UTF-8", line)
		}
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}
