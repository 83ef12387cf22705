package test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/testbed"
)

// httpReply is a reply as curl would show it.
type httpReply struct {
	status int
	text   string
	json   map[string]any
}

// curl sends a body as it is written, with the admin key. route is a method and a path.
func curl(t testing.TB, s *testbed.Server, route, body string) httpReply {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, s.URL()+path, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Authorization", "Bearer "+s.Key)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	reply := httpReply{status: resp.StatusCode, text: string(text)}
	require.NoError(t, json.Unmarshal(text, &reply.json), "%s answered %s", route, text)
	return reply
}

// errorField returns the type or message of an error reply.
func (r httpReply) errorField(name string) string {
	fields, _ := r.json["error"].(map[string]any)
	value, _ := fields[name].(string)
	return value
}
