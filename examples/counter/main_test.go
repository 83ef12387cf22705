package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

func TestMain(m *testing.M) {
	testbed.Isolate()
	os.Exit(m.Run())
}

func TestCopiesCountOnAndAreRemoved(t *testing.T) {
	s, err := testbed.NewServer("--pool-size", "1")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	require.NoError(t, s.Start())
	t.Setenv(client.EnvURL, s.URL())
	t.Setenv(client.EnvAPIKey, s.Key)

	require.NoError(t, run(t.Context()))

	running, err := client.Collect(s.Sandboxes(t.Context(), apiv1.SandboxFilter{Status: []string{string(apiv1.Running)}}))
	require.NoError(t, err)
	require.Empty(t, running)
	available, err := client.Collect(s.Snapshots(t.Context(), apiv1.SnapshotFilter{Status: []string{apiv1.SnapshotAvailable}}))
	require.NoError(t, err)
	require.Empty(t, available)
}
