// Patches prepares a repository whose tests fail, forks the sandbox once for
// each of several patches, runs the tests in all copies at once, and keeps the
// copy in which they pass.
//
// It uses the server that "amberbox login" or a first "amberbox run" saved, or
// the one in AMBERBOX_URL and AMBERBOX_API_KEY.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const prepare = `
cat > stats.py <<'EOF'
def median(xs):
    return xs[len(xs) // 2]
EOF
cat > test_stats.py <<'EOF'
import unittest
from stats import median

class Median(unittest.TestCase):
    def test_unsorted(self):
        self.assertEqual(median([9, 1, 5]), 5)

    def test_even(self):
        self.assertEqual(median([1, 2, 4, 8]), 3)
EOF
git init -q && git add . && git -c user.name=example -c user.email=example@example.com commit -qm start`

// fixes are what an agent might try in place of the function's body.
var fixes = []struct{ name, body string }{
	{"sort", "return sorted(xs)[len(xs) // 2]"},
	{"mean", "return sum(xs) / len(xs)"},
	{"sort-and-average", "return (sorted(xs)[len(xs) // 2] + sorted(xs)[(len(xs) - 1) // 2]) / 2"},
}

const patch = `--- a/stats.py
+++ b/stats.py
@@ -1,2 +1,2 @@
 def median(xs):
-    return xs[len(xs) // 2]
+    %s
`

func main() {
	c, err := client.FromEnv()
	var kept *apiv1.Sandbox
	if err == nil {
		kept, err = run(context.Background(), c)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "patches:", err)
		os.Exit(1)
	}
	fmt.Printf("Kept %s. See its change with: amberbox exec -w /workspace %[1]s -- git diff\n", kept.ID)
}

// run returns the copy whose tests pass, and deletes every other sandbox that it made.
func run(ctx context.Context, c *client.Client) (kept *apiv1.Sandbox, err error) {
	source, err := c.CreateSandbox(ctx, apiv1.CreateSandbox{NetworkPolicy: &apiv1.NetworkPolicy{Type: apiv1.DenyAll}})
	if err != nil {
		return nil, err
	}
	var copies []apiv1.Sandbox
	defer func() {
		for _, sb := range append(copies, *source) {
			if kept == nil || sb.ID != kept.ID {
				_, deleteErr := c.DeleteSandbox(ctx, sb.ID)
				err = errors.Join(err, deleteErr)
			}
		}
	}()
	if ok, err := succeeds(ctx, c, source.ID, prepare, ""); !ok {
		return nil, errors.Join(errors.New("the repository was not prepared"), err)
	}

	var fork apiv1.Fork
	for _, fix := range fixes {
		fork.Each = append(fork.Each, apiv1.Copy{Name: fix.name})
	}
	if copies, err = c.Fork(ctx, source.ID, fork); err != nil {
		return nil, err
	}
	passed := make([]bool, len(copies))
	var tries errgroup.Group
	for i, fix := range fixes {
		tries.Go(func() (err error) {
			passed[i], err = succeeds(ctx, c, copies[i].ID, "git apply && python3 -m unittest", fmt.Sprintf(patch, fix.body))
			fmt.Printf("%-17s tests pass: %t\n", fix.name, passed[i])
			return err
		})
	}
	if err := tries.Wait(); err != nil {
		return nil, err
	}
	if i := slices.Index(passed, true); i >= 0 {
		return &copies[i], nil
	}
	return nil, errors.New("no patch makes the tests pass")
}

func succeeds(ctx context.Context, c *client.Client, sandboxID, script, stdin string) (bool, error) {
	result, err := c.Exec(ctx, sandboxID, apiv1.Exec{Command: script, Cwd: "/workspace", Stdin: stdin})
	return err == nil && result.ExitCode != nil && *result.ExitCode == 0, err
}
