package agent

import (
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

func TestLimitsOfACall(t *testing.T) {
	ctx, x := t.Context(), func(n int) string { return strings.Repeat("x", n) }
	const done = `2{"status":"completed","exit_code":0}` + "\n"
	for name, c := range map[string]struct {
		limit int
		past  string
		try   func(n int) error
	}{
		"entries": {100_000, apiv1.ErrTooLarge, func(n int) error {
			return errorOf(canned(strings.Repeat("2{}\n", 1+n)+"5").List(ctx, "/", true))
		}},
		"executions": {1024 + 1000, apiv1.ErrTooLarge, func(n int) error { return errorOf(canned(strings.Repeat(done, n) + "5").Executions(ctx)) }},
		"processes":  {1024, apiv1.ErrTooLarge, func(n int) error { return errorOf(canned(strings.Repeat("2{}\n", n) + "5").Processes(ctx)) }},
		"message":    {96 << 10, apiv1.ErrRuntime, func(n int) error { return errorOf(canned(`2"` + x(n-2) + `"`).KillLargest(ctx)) }},
		"output":     {4 << 20, apiv1.ErrRuntime, func(n int) error { return errorOf(canned("6"+x(n)+"\n"+done).Run(ctx, "exe_1", anyExec)) }},
		"tag":        {256, apiv1.ErrInvalidRequest, func(n int) error { return errorOf(canned(done).StreamTagged(ctx, "exe_1", x(n), anyExec)) }},
		"path":       {4096, apiv1.ErrInvalidRequest, func(n int) error { return errorOf(canned("2{}").Stat(ctx, x(n))) }},
		"attributes": {8 << 10, apiv1.ErrInvalidRequest, func(n int) error {
			return errorOf(canned(`2""`+"\n2{}").WriteFileWith(ctx, "a", map[string]string{"a": x(n - 2)}, strings.NewReader("")))
		}},
		"download": {1 << 40, apiv1.ErrTooLarge, func(n int) error {
			d, err := canned("2{}\n4x\n5").ReadFile(ctx, "a")
			require.NoError(t, err)
			d.read = int64(n - 1)
			return errors.Join(errorOf(io.ReadAll(d)), d.Close())
		}},
	} {
		assert.NoError(t, c.try(c.limit), name)
		err := c.try(c.limit + 1)
		assert.True(t, fault.Is(err, c.past), "%s: %v", name, err)
	}
}

func TestTinyPartsCountAsTheMemoryTheyTake(t *testing.T) {
	var sent atomic.Int64
	_, err := endless(func(c *wire.Conn) error {
		sent.Add(1)
		return c.SendJSON(wire.Message, wire.Process{Argv: make([]string, 30_000)})
	}).Processes(t.Context())
	require.True(t, fault.Is(err, apiv1.ErrTooLarge), err)
	require.Less(t, sent.Load(), int64(20))
}
