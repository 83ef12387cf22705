package test

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func TestDeletingAKeyCutsItsLines(t *testing.T) {
	t.Parallel()
	owner := newCustomer(t, shared(t), "")
	b := create(t, owner.Client, apiv1.CreateSandbox{})
	key := must(owner.Keys().Create(t.Context(), apiv1.CreateKey{}))
	guest := box{b.Sandbox, t, must(client.New(client.Config{URL: owner.URL(), APIKey: key.Key}))}
	kept, cut := b.terminal(apiv1.Exec{}), guest.terminal(apiv1.Exec{})

	require.NoError(t, owner.Keys().Delete(t.Context(), key.ID))
	requireRefusal(t, <-cut.ended, http.StatusUnauthorized, apiv1.ErrUnauthorized)
	kept.expect("echo $((6*7))\r", "42")
}

func TestReattachingWakesNothing(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	s := b.terminal(apiv1.Exec{})
	s.expect("kept=$((40+2)); echo set $kept\r", "set 42")
	s.Close()
	require.Error(t, <-s.ended)
	b.suspendNow()

	terminal, err := b.api.AttachTerminal(t.Context(), b.ID, s.ID, s.Offset())
	again := watchScreen(t, terminal, err)
	assert.Equal(t, apiv1.Suspended, b.get().Status)
	again.expect("echo again $kept\r", "again 42")
	_, err = io.WriteString(again.Terminal, "exit\r")
	require.NoError(t, err)
	require.NoError(t, <-again.ended)
}

func TestPreviewWaitsForTheStartCommand(t *testing.T) {
	t.Parallel()
	var req apiv1.CreateSandbox
	req.StartCommand = new("sleep 0.5; exec python3 -m http.server 8000")
	b := create(t, shared(t).Client, req)
	assert.Equal(t, http.StatusOK, visit(t, b.expose(8000)).status)
}
