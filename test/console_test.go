package test

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func TestConsoleInABrowser(t *testing.T) {
	t.Parallel()
	nodeTests(t, "test/console/*.test.ts", cliTenant(t).env...)
}

// consoleTab sends what a page of the console would.
type consoleTab struct {
	t      *testing.T
	url    string
	header http.Header
}

type consoleReply struct {
	status int
	header http.Header
	text   string
}

func consoleSignIn(t *testing.T, form string) consoleTab {
	return consoleSignInAt(t, shared(t).URL(), form)
}

func consoleSignInAt(t *testing.T, url, form string) consoleTab {
	tab := consoleTab{t, url, http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}}
	reply := tab.send("POST sign-in", form)
	cookie, err := http.ParseSetCookie(reply.header.Get("Set-Cookie"))
	require.NoError(t, err, reply.text)
	assert.True(t, cookie.HttpOnly && cookie.SameSite == http.SameSiteStrictMode)
	return tab.with("Cookie", cookie.Name+"="+cookie.Value).with("X-Csrf-Token", reply.field(t, "token"))
}

func (c consoleTab) with(name, value string) consoleTab {
	c.header = c.header.Clone()
	c.header.Set(name, value)
	return c
}

func (c consoleTab) send(route, form string) consoleReply {
	c.t.Helper()
	method, page, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.url+"/console/"+page, strings.NewReader(form))
	require.NoError(c.t, err)
	req.Header, req.Host = c.header, c.header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(c.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(c.t, err)
	return consoleReply{resp.StatusCode, resp.Header, string(text)}
}

// field returns a part of the reply to a change that must have succeeded.
func (r consoleReply) field(t *testing.T, name string) string {
	t.Helper()
	var fields map[string]string
	require.NoError(t, json.Unmarshal([]byte(r.text), &fields), r.text)
	return fields[name]
}

// terminal returns a terminal's WebSocket, or nil if it is refused.
func (c consoleTab) terminal(id string) *websocket.Conn {
	options := &websocket.DialOptions{HTTPHeader: c.header, Subprotocols: strings.Fields(c.header.Get("X-Csrf-Token"))}
	ws, _, _ := websocket.Dial(c.t.Context(), c.url+"/console/sandboxes/"+id+"/socket", options) //nolint:bodyclose // Dial closes it.
	return ws
}

func TestConsoleLink(t *testing.T) {
	t.Parallel()
	s, bin := shared(t), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "xdg-open"), []byte("#!/bin/sh\necho \"$@\" >\"$0.got\"\n"), 0o700))
	link := strings.TrimSpace(cliAdmin(t, s).with("PATH=" + bin).ok("console"))
	eventually(t, "the browser has the link", func() bool {
		got, _ := os.ReadFile(filepath.Join(bin, "xdg-open.got"))
		return string(got) == link+"\n"
	})
	code, ok := strings.CutPrefix(link, s.URL()+"/console/sign-in#")
	require.True(t, ok, link)

	tab := consoleSignIn(t, "code="+code)
	assert.Contains(t, tab.send("POST sign-in", "code="+code).text, "has been used or has expired")
	assert.Equal(t, http.StatusUnauthorized, tab.send("POST links", "").status, "a session makes no links")
	assert.NotContains(t, link+tab.header.Get("Cookie")+tab.send("GET keys", "").text, s.Key)
	assert.NotContains(t, s.Log(), code)
	assert.NotContains(t, tab.with("Sec-Fetch-Site", "cross-site").send("GET sign-in", "").text, "data-direct")
}

func TestConsoleGuards(t *testing.T) {
	t.Parallel()
	api := newCustomer(t, shared(t), "")
	b := create(t, api.Client, apiv1.CreateSandbox{})
	tab, page := consoleSignIn(t, "key="+api.key), "sandboxes/"+b.ID
	port, err := api.ExposePort(t.Context(), b.ID, 8000)
	require.NoError(t, err)

	policy := tab.send("GET "+page, "").header.Get("Content-Security-Policy")
	assert.Contains(t, policy, "default-src 'none'; script-src 'self';")
	assert.NotContains(t, policy, "unsafe")
	for _, tail := range []string{"", "/terminal", "/socket"} {
		assert.NotContains(t, fmt.Sprint(tab.send("GET "+page+tail, "")), tab.header.Get("X-Csrf-Token"), "the cookie must not lead to the token")
	}
	for name, other := range map[string]consoleTab{
		"no token":                tab.with("X-Csrf-Token", ""),
		"another session's token": tab.with("X-Csrf-Token", consoleSignIn(t, "key="+api.key).header.Get("X-Csrf-Token")),
		"the same site":           tab.with("Sec-Fetch-Site", "same-site"),
		"a port's origin":         tab.with("Origin", *port.URL),
	} {
		assert.Equal(t, http.StatusForbidden, other.send("POST "+page+"/delete", "").status, name)
		assert.Equal(t, http.StatusForbidden, other.send("PUT "+page+"/files?path=x", "").status, name)
		assert.Nil(t, other.terminal(b.ID), name)
	}
	assert.Equal(t, http.StatusForbidden, tab.with("Sec-Fetch-Site", "same-site").with("Sec-Fetch-Dest", "iframe").send("GET "+page, "").status)
	assert.Equal(t, http.StatusUnauthorized, tab.with("Cookie", tab.header.Get("Cookie")+"; "+tab.header.Get("Cookie")).send("GET "+page, "").status)
	assert.NotContains(t, tab.with("Host", strings.TrimPrefix(*port.URL, "http://")).send("GET "+page, "").text, "Sign out")
	assert.Equal(t, http.StatusBadRequest, tab.send("POST new", "network=deny_all&x=%zz").status)
	assert.Equal(t, http.StatusNotFound, consoleSignIn(t, "key="+shared(t).Key).send("GET "+page+"/files", "").status, "another account")

	readOnly, err := api.Keys().Create(t.Context(), apiv1.CreateKey{ReadOnly: true})
	require.NoError(t, err)
	viewer := consoleSignIn(t, "key="+readOnly.Key)
	for _, route := range []string{"POST new", "POST keys", "POST " + page + "/delete", "POST " + page + "/allow", "POST " + page + "/forbid", "PUT " + page + "/files?path=x"} {
		assert.Contains(t, viewer.send(route, "").text, "read-only", route)
	}
	assert.Nil(t, viewer.terminal(b.ID))
	assert.NotContains(t, viewer.send("GET "+page, "").text, *port.URL)
	require.NoError(t, api.Keys().Delete(t.Context(), readOnly.ID))
	assert.Equal(t, http.StatusUnauthorized, viewer.send("GET "+page, "").status)

	ws := tab.terminal(b.ID)
	require.NotNil(t, ws)
	tab.send("POST sign-out", "")
	for err == nil {
		_, _, err = ws.Read(t.Context())
	}
	assert.Equal(t, http.StatusUnauthorized, tab.send("GET "+page, "").status)
}

func TestConsoleLetsASandboxSleep(t *testing.T) {
	t.Parallel()
	api := newCustomer(t, shared(t), "")
	tab, b := consoleSignIn(t, "key="+api.key), create(t, api.Client, apiv1.CreateSandbox{})
	assert.Contains(t, tab.send("GET sandboxes/"+b.ID+"/files?path=/bin", "").text, ">bash</a>", "a link to a folder")
	_, err := api.UpdateSandbox(t.Context(), b.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{IdleTimeoutSeconds: new(int64(1))}})
	require.NoError(t, err)
	lookAround := func() {
		for _, page := range []string{"", "/status", "/terminal", "/files", "/files?path=/etc/passwd", "/network"} {
			require.Equal(t, http.StatusOK, tab.send("GET sandboxes/"+b.ID+page, "").status, page)
		}
	}
	eventually(t, "it suspends", func() bool { lookAround(); return b.get().Status == apiv1.Suspended })
	lookAround()
	assert.Equal(t, http.StatusConflict, tab.send("GET sandboxes/"+b.ID+"/download?path=/etc/passwd", "").status)
	assert.Equal(t, apiv1.Suspended, b.get().Status)
}

func TestConsoleAllowsWithinBounds(t *testing.T) {
	t.Parallel()
	api := newCustomer(t, shared(t), "")
	tab := consoleSignIn(t, "key="+api.key)
	denied := apiv1.NetworkPolicy{Type: apiv1.AllowAll, DenyCIDRs: []string{"203.0.113.0/24"}}
	source := create(t, api.Client, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Restrictions: apiv1.Restrictions{NetworkPolicy: &denied}}})
	snapshot := source.snapshot(apiv1.KindFilesystem)
	_, err := api.UpdateGroup(t.Context(), source.GroupID, apiv1.GroupFields{
		DefaultNetworkPolicy: apiv1.PolicyField{Set: true, Policy: &apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "kept.test"}}}},
		NetworkCeiling:       apiv1.PolicyField{Set: true, Policy: &apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "*.inside.test"}}}},
	})
	require.NoError(t, err)
	assert.Regexp(t, `(?s)kept\.test.*Also bound by.*203\.0\.113\.0/24.*ceiling.*inside\.test`, tab.send("GET new?snapshot="+snapshot.ID, "").text)

	b := source.restore(snapshot, apiv1.Overrides{})
	b.sh("! getent hosts a.inside.test && ! getent hosts outside.test")
	events, err := client.Collect(api.Events(t.Context(), b.ID, apiv1.EventFilter{Type: apiv1.EventEgressDenied}))
	require.NoError(t, err)
	statuses := map[string]int{}
	for _, e := range events {
		statuses[e.Egress.Host] = tab.send("POST sandboxes/"+b.ID+"/allow", url.Values{"event": {e.ID}}.Encode()).status
	}
	assert.Equal(t, map[string]int{"a.inside.test": http.StatusOK, "outside.test": http.StatusConflict}, statuses)
	assert.Equal(t, []apiv1.Rule{{Host: "kept.test"}, {Host: "a.inside.test"}}, b.get().NetworkPolicy.Rules)
	assert.Equal(t, []apiv1.NetworkPolicy{denied}, b.get().NetworkBounds)
	assert.Contains(t, tab.send("GET sandboxes/"+b.ID+"/network", "").text, "Stays shut")
}

func TestConsoleChangesAndLimits(t *testing.T) {
	t.Parallel()
	api := newCustomer(t, shared(t), "")
	tab, b := consoleSignIn(t, "key="+api.key), create(t, api.Client, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Metadata: map[string]string{"team": "red"}}})
	page := "sandboxes/" + b.ID
	b.sh("mkdir many; cd many; touch $(seq -f f%03g 501); seq 6000 >../long")
	assert.NotContains(t, tab.send("GET "+page+"/files?path=many", "").text, "f501")
	assert.Contains(t, tab.send("GET "+page+"/files?path=many&after=500", "").text, "f501")
	assert.Contains(t, tab.send("GET "+page+"/files?path=long", "").text, "This is the start of the file")
	assert.Contains(t, tab.send("GET "+page+"/files?path=absent", "").text, `role="alert"`)
	assert.Contains(t, tab.send("GET "+page+"/snapshots", "").text, "Next page")
	assert.Contains(t, tab.send("GET ?q=team%3Dred", "").text, b.ID)
	assert.NotContains(t, tab.send("GET ?q=team%3Dblue", "").text, b.ID)
	assert.Equal(t, http.StatusBadRequest, tab.send("POST new", "name="+strings.Repeat("n", 129)).status, "/v1 validates changes")
	largest := "unread=" + strings.Repeat("x", 2<<20-len("unread="))
	assert.Equal(t, http.StatusOK, tab.send("POST forecast", largest).status)
	assert.Contains(t, tab.send("POST forecast", largest+"x").text, "over 2 MiB")

	copied, err := api.Sandbox(t.Context(), path.Base(tab.send("POST "+page+"/fork", "").field(t, "next")))
	require.NoError(t, err)
	assert.Equal(t, &b.ID, adopt(t, api.Client, copied).ParentID)
	for _, step := range []struct {
		change string
		status apiv1.Status
	}{{"suspend", apiv1.Suspended}, {"resume", apiv1.Running}} {
		tab.send("POST "+page+"/"+step.change, "")
		assert.Equal(t, step.status, b.get().Status)
	}

	snapshot := "snapshots/" + b.snapshot(apiv1.KindFilesystem).ID
	tab.send("POST "+snapshot+"/delete", "")
	assert.Contains(t, tab.send("GET "+snapshot, "").text, "was deleted")
	tab.send("POST "+page+"/delete", "")
	for _, tail := range []string{"", "/terminal", "/files", "/network", "/snapshots"} {
		assert.Regexp(t, `data-status="delet(ed|ing)"`, tab.send("GET "+page+tail, "").text, tail)
	}
	keys, err := client.Collect(api.Keys().List(t.Context()))
	require.NoError(t, err)
	other := api.withKey(t, apiv1.CreateKey{})
	consoleSignIn(t, "key="+other.key).send("POST keys/"+keys[0].ID+"/delete", "")
	assert.Equal(t, http.StatusUnauthorized, tab.send("GET usage", "").status)
}
