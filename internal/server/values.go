package server

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/store"
)

// byteSize is a setting such as 512MiB.
type byteSize int64

func (b *byteSize) Type() string   { return "size" }
func (b *byteSize) String() string { return humanize.IBytes(uint64(*b)) }

func (b *byteSize) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64/4 || strings.Contains(text, ",") { // 1,5GiB would be read as 15
		return fmt.Errorf("%q is not a size such as 512MiB", text)
	}
	*b = byteSize(n)
	return nil
}

func (b *byteSize) UnmarshalText(text []byte) error { return b.Set(string(text)) }

// tableType is the type of the settings that are TOML tables.
const tableType = "toml"

// sizes is the server's sizes. Setting it adds to them.
type sizes map[string]store.Caps

func (s *sizes) Type() string   { return tableType }
func (s *sizes) String() string { return "" }

func (s *sizes) Set(text string) error {
	var given map[string]struct {
		CPUs      int      `toml:"cpus"`
		Memory    byteSize `toml:"memory"`
		Disk      byteSize `toml:"disk"`
		Processes int      `toml:"processes"`
	}
	if err := decodeTOML([]byte(text), &given); err != nil {
		return err
	}
	for name, g := range given {
		processes := cmp.Or(g.Processes, control.BuiltinSizes()[control.DefaultSize].Processes)
		if g.CPUs < 1 || g.CPUs > 1024 || g.Memory < 128<<20 || g.Disk < 16<<20 || processes < 16 || processes > 1<<15 {
			return fmt.Errorf("the size %s needs cpus from 1 to 1024, memory of 128MiB or more, disk of 16MiB or more, and processes from 16 to 32768", name)
		}
		(*s)[name] = store.Caps{CPUs: g.CPUs, MemoryBytes: int64(g.Memory), DiskBytes: int64(g.Disk), Processes: processes}
	}
	return nil
}

// plans is the server's plans. Setting it adds to them, or replaces one whole.
type plans map[string]apiv1.Plan

func (p *plans) Type() string   { return tableType }
func (p *plans) String() string { return "" }

// check refuses a price for a size that does not exist, which would otherwise pass for a size left out.
func (p *plans) check(known sizes) error {
	for name, plan := range *p {
		for size := range plan.PriceMicros {
			if _, ok := known[size]; !ok {
				return fmt.Errorf("the plan %s has a price for %q, which is not a size; correct it, or add it to sizes", name, size)
			}
		}
	}
	return nil
}

func (p *plans) Set(text string) error {
	var given map[string]apiv1.Plan
	if err := decodeTOML([]byte(text), &given); err != nil {
		return err
	}
	for name, g := range given {
		numbers := []int64{
			g.GroupSandboxes, g.AccountSandboxes, g.Snapshots, g.CapturesInFlight, g.SnapshotExpirySeconds,
			g.MaxExpirySeconds, g.MaxTimeoutSeconds, int64(g.RequestsPerSecond), int64(g.RequestBurst),
		}
		for _, price := range g.PriceMicros {
			numbers = append(numbers, price)
		}
		if slices.Min(numbers) < 0 || slices.Max(numbers) > math.MaxUint32 || g.StoredBytes < 0 {
			return fmt.Errorf("the plan %s has a number that is negative or too large; 0 means no limit", name)
		}
		if g.Prepaid && len(g.PriceMicros) == 0 {
			return fmt.Errorf("the prepaid plan %s needs price-micros for each size that it includes", name)
		}
		g.Name = name
		(*p)[name] = g
	}
	return nil
}
