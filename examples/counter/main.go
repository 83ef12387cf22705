// Counter shows a runtime snapshot at work. It leaves a Python process counting
// in memory, captures its sandbox, restores the snapshot twice, and checks that
// both copies count on from the captured value.
//
// It uses the server that "amberbox login" or a first "amberbox run" saved, or
// the one in AMBERBOX_URL and AMBERBOX_API_KEY.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// counter counts ten times a second and writes no file. Whoever connects is
// told a token that it drew at its start, and its next count.
const counter = `
import os, socket, threading, time
token, count, tick = os.urandom(4).hex(), 0, threading.Condition()

def run():
    global count
    while True:
        time.sleep(0.1)
        with tick:
            count += 1
            tick.notify_all()

threading.Thread(target=run).start()
server = socket.create_server(("127.0.0.1", 7000))
while True:
    with server.accept()[0] as peer, tick:
        tick.wait()
        peer.sendall(f"{token} {count}\n".encode())
`

const (
	ask = `read -r reply < /dev/tcp/127.0.0.1/7000 && echo "$reply"`
	// askAt20 waits for the counter to start and to reach 20.
	askAt20 = `until read -r token count < /dev/tcp/127.0.0.1/7000 && ((count >= 20)); do sleep 0.05; done; echo "$token $count"`

	askTimeoutMS = 60_000
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "counter:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	c, err := client.FromEnv()
	if err != nil {
		return err
	}
	// Creating and deleting go on through Ctrl-C, so that nothing is left behind.
	steady := context.WithoutCancel(ctx)
	var sandboxes []string
	var snapshot *apiv1.Snapshot
	defer func() { err = errors.Join(err, cleanUp(steady, c, sandboxes, snapshot)) }()

	start := time.Now()
	source, err := c.CreateSandbox(steady, apiv1.CreateSandbox{
		NetworkPolicy: &apiv1.NetworkPolicy{Type: apiv1.DenyAll},
	})
	if err != nil {
		return fmt.Errorf("create a sandbox: %w", err)
	}
	sandboxes = append(sandboxes, source.ID)
	report(start, "created sandbox %s, with no network", source.ID)

	start = time.Now()
	if _, err := c.Exec(ctx, source.ID, apiv1.Exec{Argv: []string{"python3", "-c", counter}, Background: true}); err != nil {
		return fmt.Errorf("start the counter: %w", err)
	}
	report(start, "started a Python process that counts in memory")
	captured, err := read(ctx, c, source.ID, askAt20)
	if err != nil {
		return err
	}
	note("process %s has counted to %d", captured.token, captured.count)

	start = time.Now()
	if snapshot, err = c.CreateSnapshot(steady, source.ID, apiv1.CreateSnapshot{Kind: apiv1.KindRuntime}); err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	report(start, "took runtime snapshot %s", snapshot.ID)

	for n := 1; n <= 2; n++ {
		start = time.Now()
		restored, err := c.CreateSandbox(steady, apiv1.CreateSandbox{SnapshotID: snapshot.ID})
		if err != nil {
			return fmt.Errorf("restore the snapshot: %w", err)
		}
		sandboxes = append(sandboxes, restored.ID)
		report(start, "restored copy %d as %s; its network is still %s", n, restored.ID, restored.NetworkPolicy.Type)
		if err := watch(ctx, c, restored.ID, captured); err != nil {
			return fmt.Errorf("copy %d: %w", n, err)
		}
	}
	return nil
}

// reading is one answer of the counter.
type reading struct {
	token string
	count int
}

func read(ctx context.Context, c *client.Client, sandboxID, command string) (r reading, err error) {
	result, err := c.Exec(ctx, sandboxID, apiv1.Exec{Command: command, TimeoutMS: new(int64(askTimeoutMS))})
	if err != nil {
		return r, fmt.Errorf("ask the counter: %w", err)
	}
	if _, err := fmt.Sscan(result.Stdout, &r.token, &r.count); err != nil {
		return r, fmt.Errorf("the counter gave no answer (%s): %.200q", result.Status, result.Stderr)
	}
	return r, nil
}

// watch shows three counts, and fails unless they rise from last and come from the same process.
func watch(ctx context.Context, c *client.Client, sandboxID string, last reading) error {
	var counts []int
	for range 3 {
		now, err := read(ctx, c, sandboxID, ask)
		if err != nil {
			return err
		}
		if now.token != last.token || now.count <= last.count {
			return fmt.Errorf("process %s was at %d, but process %s now says %d", last.token, last.count, now.token, now.count)
		}
		last, counts = now, append(counts, now.count)
	}
	note("process %s counts on: %d, %d, %d", last.token, counts[0], counts[1], counts[2])
	return nil
}

func cleanUp(ctx context.Context, c *client.Client, sandboxes []string, snapshot *apiv1.Snapshot) error {
	if len(sandboxes) == 0 {
		return nil
	}
	start := time.Now()
	var errs []error
	for _, id := range sandboxes {
		_, err := c.DeleteSandbox(ctx, id)
		errs = append(errs, err)
	}
	if snapshot != nil {
		_, err := c.DeleteSnapshot(ctx, snapshot.ID)
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("clean up: %w", err)
	}
	report(start, "cleaned up")
	return nil
}

// report prints a step with the time that it took.
func report(start time.Time, format string, args ...any) {
	fmt.Printf("%6d ms  %s\n", time.Since(start).Milliseconds(), fmt.Sprintf(format, args...))
}

func note(format string, args ...any) {
	fmt.Printf("%11s%s\n", "", fmt.Sprintf(format, args...))
}
