package test

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testnet"
)

// TestNetwork runs its parts one at a time on one server, which some of them restart.
func TestNetwork(t *testing.T) {
	t.Parallel()
	n := newInternet(t)
	t.Run("AllowList", n.testAllowList)
	t.Run("DenyAll", n.testDenyAll)
	t.Run("Suggestion", n.testSuggestion)
	t.Run("PackageManagers", n.testPackageManagers)
	t.Run("InvalidRules", n.testInvalidRules)
	t.Run("Tightening", n.testTightening)
	t.Run("Groups", n.testGroups)
	t.Run("Secrets", n.testSecrets)
	t.Run("FiftyRestores", n.testFiftyRestores)
	t.Run("TightenedPolicyHolds", n.testTightenedPolicyHolds)
	t.Run("WideningRestore", n.testWideningRestore)
	t.Run("ServerKilled", n.testServerKilled)
	t.Run("UpstreamProxy", n.testUpstreamProxy)
}

func onlyHosts(hosts ...*testnet.Host) *apiv1.NetworkPolicy {
	p := &apiv1.NetworkPolicy{Type: apiv1.AllowList}
	for _, h := range hosts {
		p.Rules = append(p.Rules, apiv1.Rule{Host: h.Name})
	}
	return p
}

func underPolicy(p *apiv1.NetworkPolicy) (req apiv1.CreateSandbox) {
	req.NetworkPolicy = p
	return req
}

func (b box) setPolicy(p *apiv1.NetworkPolicy) {
	b.t.Helper()
	_, err := b.api.UpdateSandbox(b.t.Context(), b.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{NetworkPolicy: p}})
	require.NoError(b.t, err)
}

const curlCommand = "curl -fsS -m 20 "

func (b box) reaches(h *testnet.Host) {
	b.t.Helper()
	require.Equal(b.t, h.Name, b.sh(curlCommand+"https://"+h.Name))
}

// curlFails sees that curl fails, and not by its timeout.
func (b box) curlFails(format string, args ...any) {
	b.t.Helper()
	const timedOut = 28
	e := b.exec(apiv1.Exec{Command: curlCommand + fmt.Sprintf(format, args...)})
	require.NotContains(b.t, []*int{new(0), new(timedOut)}, e.ExitCode, "%s%s", e.Stdout, e.Stderr)
}

func (b box) cannotReach(h *testnet.Host) {
	b.t.Helper()
	before := h.Contacts()
	b.curlFails("https://%s", h.Name)
	b.curlFails("--resolve %s:443:%s https://%[1]s", h.Name, h.Addr)
	b.curlFails("http://%s", h.Addr)
	require.Equal(b.t, before, h.Contacts())
}

func (b box) eventsOfType(eventType string) (events []apiv1.Event) {
	b.t.Helper()
	for e, err := range b.api.Events(b.t.Context(), b.ID, apiv1.EventFilter{Type: eventType}) {
		require.NoError(b.t, err)
		events = append(events, e)
	}
	return events
}

// wasRefused sees that the log has a refusal of h whose reason holds the given words.
func (b box) wasRefused(h *testnet.Host, reason string) {
	b.t.Helper()
	eventually(b.t, "the refusal of "+h.Name+" is logged", func() bool {
		return slices.ContainsFunc(b.eventsOfType(apiv1.EventEgressDenied), func(e apiv1.Event) bool {
			return e.Egress.Host == h.Name && strings.Contains(e.Egress.Reason, reason)
		})
	})
}

func (n internet) testAllowList(t *testing.T) {
	a, other, wild, plain := n.host(t, "a", nil), n.host(t, "b", nil), n.host(t, "x.y.wild", nil), n.host(t, "plain", nil)
	bare := n.host(t, "wild", nil)
	p := onlyHosts(a)
	p.Rules = append(p.Rules, apiv1.Rule{Host: "*." + bare.Name}, apiv1.Rule{Host: plain.Name, Protocol: apiv1.ProtocolHTTP},
		apiv1.Rule{CIDR: plain.Addr.String(), Ports: []int{testnet.EchoPort}})
	b := n.sandbox(t, underPolicy(p))

	b.reaches(a)
	b.reaches(wild)
	require.Equal(t, plain.Name, b.sh(curlCommand+"http://"+plain.Name))
	b.curlFails("http://%s", a.Name)
	b.cannotReach(bare)
	b.cannotReach(other)
	require.Equal(t, a.Name, b.sh(fmt.Sprintf(curlCommand+"--resolve %s:443:%s https://%[1]s", a.Name, other.Addr)))
	require.Zero(t, other.Contacts())
	require.Empty(t, n.world.Queries(other.Name))
	require.Regexp(t, other.Name+".*has no rule for this host", n.cli(t, "events", b.ID))

	require.Equal(t, "hello\nhalf closed\ndatagram\nrefused\nno IPv6\n", b.sh(fmt.Sprintf(`python3 - <<'END'
import socket
s = socket.create_connection((%q, 7), 20)
s.sendall(b"half closed")
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())

def udp(address, family=socket.AF_INET):
    s = socket.socket(family, socket.SOCK_DGRAM)
    s.settimeout(20)
    s.connect((address, 7))
    s.send(b"datagram")
    return s.recv(99).decode()

print(udp(%[1]q))
try:
    udp(%q)
except ConnectionRefusedError:
    print("refused")
try:
    udp("2001:db8::1", socket.AF_INET6)
except OSError as e:
    print("timeout" if isinstance(e, TimeoutError) else "no IPv6")
END`, plain.Addr, other.Addr)))
}

func (n internet) testDenyAll(t *testing.T) {
	h := n.host(t, "a", nil)
	b := n.sandbox(t, underPolicy(&apiv1.NetworkPolicy{Type: apiv1.DenyAll}))
	b.cannotReach(h)
	b.wasRefused(h, "deny_all")

	// Root's own resolver is no way round.
	b.sh(fmt.Sprintf("echo nameserver %s | sudo tee /etc/resolv.conf", n.world.Resolver.Addr()))
	b.curlFails("https://%s", h.Name)
	require.Empty(t, n.world.Queries(h.Name))
}

func (n internet) testSuggestion(t *testing.T) {
	a, plain, db, unused := n.host(t, "a", nil), n.host(t, "plain", nil), n.host(t, "db", nil), n.host(t, "unused", nil)
	work := fmt.Sprintf(curlCommand+"https://%s http://%s && head -1 </dev/tcp/%s/7", a.Name, plain.Name, db.Name)
	open := n.sandbox(t, apiv1.CreateSandbox{})
	want := open.sh(work)
	open.curlFails("http://%s:%s", n.world.Local, strings.Split(n.Listen, ":")[1])
	require.Contains(t, n.cli(t, "events", open.ID), "an address of the host")

	suggested, err := n.SuggestPolicy(t.Context(), open.ID)
	require.NoError(t, err)
	require.Equal(t, []apiv1.Rule{
		{Host: a.Name}, {Host: db.Name}, {Host: plain.Name, Protocol: apiv1.ProtocolHTTP}, {CIDR: db.Addr.String() + "/32", Ports: []int{7}},
	}, suggested.Rules)
	var printed apiv1.NetworkPolicy
	require.NoError(t, json.Unmarshal([]byte(n.cli(t, "policy", "suggest", open.ID)), &printed))
	require.Equal(t, *suggested, printed)

	narrow := n.sandbox(t, underPolicy(suggested))
	require.Equal(t, want, narrow.sh(work))
	narrow.cannotReach(unused)
}

func (n internet) testPackageManagers(t *testing.T) {
	git := n.host(t, "git", gitServer(t, func(*http.Request) bool { return true }))
	store := n.host(t, "files", packageFiles(t))
	index := n.host(t, "index", packageIndex(store))
	pip := fmt.Sprintf("pip install -q --disable-pip-version-check --retries 0 --target lib --index-url https://%s/simple greet", index.Name)

	b := n.sandbox(t, underPolicy(onlyHosts(git, index)))
	require.Equal(t, "from git\n", b.sh("git clone -q https://"+git.Name+"/repo.git && cat repo/README"))
	b.sh("! " + pip)
	b.wasRefused(store, "no rule")

	b.setPolicy(onlyHosts(index, store))
	require.Equal(t, "from pip\n", b.sh(pip+" && PYTHONPATH=lib python3 -c 'import greet'"))
	require.Equal(t, "from npm\n", b.sh(fmt.Sprintf(
		`npm install --silent --no-audit --no-update-notifier --cafile %s --registry https://%s greet && node -e 'require("greet")'`, mockCA, index.Name)))
	b.sh("! git -C repo fetch")
}

func (n internet) testInvalidRules(t *testing.T) {
	b := create(t, n.Client, underPolicy(&apiv1.NetworkPolicy{Type: apiv1.DenyAll}))
	for written, hint := range map[string]string{
		`{"type":"allow_list","rules":["a.test:8443"]}`:                   `write "a.test"`,
		`{"type":"allow_list","rules":["*"]}`:                             "allow_all",
		`{"type":"allow_list","rules":["http://a.test"]}`:                 `"protocol":"http"`,
		`{"type":"allow_list","rules":[{"cidr":"0.0.0.0/0","ports":[]}]}`: "leave ports out",
		`{"type":"allow_list","rules":[{"cidr":"0.0.0.0/0","port":443}]}`: "port",
		`{"type":"allow_all","rules":["a.test"]}`:                         "allow_list",
		`{"rules":["a.test"]}`:                                            "type",
	} {
		var policy any
		require.NoError(t, json.Unmarshal([]byte(written), &policy))
		for _, call := range [][3]string{
			{http.MethodPost, "/v1/sandboxes", "network_policy"},
			{http.MethodPatch, "/v1/sandboxes/" + b.ID, "network_policy"},
			{http.MethodPatch, "/v1/groups/" + b.GroupID, "network_ceiling"},
			{http.MethodPatch, "/v1/groups/" + b.GroupID, "default_network_policy"},
		} {
			err := n.Do(t.Context(), call[0], call[1], map[string]any{call[2]: policy}, nil)
			require.Error(t, err, "%s %s", call, written)
			require.Contains(t, requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest), hint)
		}
	}
	require.Equal(t, apiv1.DenyAll, b.get().NetworkPolicy.Type)

	b.setPolicy(&apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "https://Bücher.Test./"}}})
	require.Equal(t, []apiv1.Rule{{Host: "xn--bcher-kva.test"}}, b.get().NetworkPolicy.Rules)
}

func (n internet) testTightening(t *testing.T) {
	finish := make(chan struct{})
	slow := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "start ")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finish:
			fmt.Fprint(w, "end ")
		case <-r.Context().Done():
		}
	})
	kept, cut := n.host(t, "kept", slow), n.host(t, "cut", slow)
	b := n.sandbox(t, apiv1.CreateSandbox{})
	for _, h := range []*testnet.Host{kept, cut} {
		b.sh(fmt.Sprintf("(curl -sN -m 50 https://%s && echo whole || echo broken) > %[1]s &", h.Name))
	}
	await := func(h *testnet.Host, output string) {
		eventually(t, h.Name+" gives "+output, func() bool { return b.sh("cat "+h.Name+" || true") == output })
	}
	await(kept, "start ")
	await(cut, "start ")

	b.setPolicy(onlyHosts(kept))
	close(finish)
	await(kept, "start end whole\n")
	await(cut, "start broken\n")
	b.wasRefused(cut, "no rule")
	require.Len(t, b.eventsOfType(apiv1.EventPolicyChanged), 1)
}

func (n internet) testGroups(t *testing.T) {
	a, c, outside := n.host(t, "a", nil), n.host(t, "c", nil), n.host(t, "outside", nil)
	set := func(p *apiv1.NetworkPolicy) apiv1.PolicyField { return apiv1.PolicyField{Set: true, Policy: p} }
	group, err := n.CreateGroup(t.Context(), apiv1.GroupFields{Name: new("bounded"), NetworkCeiling: set(onlyHosts(a, c))})
	require.NoError(t, err)
	update := func(fields apiv1.GroupFields) {
		_, err := n.UpdateGroup(t.Context(), group.ID, fields)
		require.NoError(t, err)
	}

	b := n.sandbox(t, apiv1.CreateSandbox{GroupID: group.ID})
	b.reaches(c)
	b.cannotReach(outside)
	b.wasRefused(outside, "group")
	snapshot := b.snapshot(apiv1.KindRuntime)

	update(apiv1.GroupFields{NetworkCeiling: set(onlyHosts(a))})
	for _, b := range []box{b, b.restore(snapshot, underPolicy(onlyHosts(a, c)).Overrides)} {
		b.reaches(a)
		b.cannotReach(c)
	}

	update(apiv1.GroupFields{NetworkCeiling: set(nil), DefaultNetworkPolicy: set(onlyHosts(c))})
	b.reaches(outside)
	for _, b := range []box{n.sandbox(t, apiv1.CreateSandbox{GroupID: group.ID}), b.restore(snapshot, apiv1.Overrides{})} {
		require.Equal(t, *onlyHosts(c), b.NetworkPolicy)
		b.reaches(c)
		b.cannotReach(a)
	}
}

func (n internet) testSecrets(t *testing.T) {
	const token = "canary-7f3a9c"
	verdict := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+token)
	})
	elsewhere := n.host(t, "elsewhere", verdict)
	routes := http.NewServeMux()
	routes.Handle("/", verdict)
	routes.Handle("/away", http.RedirectHandler("https://"+elsewhere.Name, http.StatusFound))
	api := n.host(t, "api", routes)
	git := n.host(t, "git", gitServer(t, func(r *http.Request) bool {
		user, password, _ := r.BasicAuth()
		return user == "me" && password == token
	}))

	req := underPolicy(onlyHosts(api, git))
	req.Secrets = []string{"api", "git"}
	b := create(t, n.Client, n.withSecrets(t, req,
		apiv1.PutSecret{Name: "api", Host: api.Name, Value: "Bearer " + token},
		apiv1.PutSecret{Name: "git", Host: git.Name, Username: "me", Value: token}))
	for _, fetch := range []string{
		curlCommand + "-H 'Authorization: mine' https://%s",
		`python3 -c 'import urllib.request as r; print(r.urlopen("https://%s").read().decode(), end="")'`,
		`node -e 'fetch("https://%s").then(r => r.text()).then(t => process.stdout.write(t))'`,
	} {
		require.Equal(t, "true", b.sh(fmt.Sprintf(fetch, api.Name)))
	}
	b.sh("git clone -q https://" + git.Name + "/repo.git && git -C repo push -q origin main:copy")

	b.curlFails("--location-trusted https://%s/away", api.Name)
	b.wasRefused(elsewhere, "no rule")
	require.Zero(t, elsewhere.Contacts())
	b.setPolicy(onlyHosts(api, elsewhere))
	unverified := curlCommand + "--insecure --location-trusted https://" + api.Name
	require.Equal(t, "false", b.sh(unverified+"/away"))
	b.cannotReach(git)

	snapshot := b.snapshot(apiv1.KindRuntime)
	require.Equal(t, "false", b.restore(snapshot, apiv1.Overrides{}).sh(unverified))
	require.Equal(t, "true", b.restore(snapshot, apiv1.Overrides{Secrets: []string{"api"}}).sh(curlCommand+"https://"+api.Name))

	require.NoError(t, n.DeleteSecret(t.Context(), b.GroupID, "api"))
	require.Equal(t, "false", b.sh(unverified))
	require.NotContains(t, n.Log()+n.cli(t, "events", b.ID), token)
}

// withSecrets puts req in a new group that has the secrets.
func (n internet) withSecrets(t *testing.T, req apiv1.CreateSandbox, secrets ...apiv1.PutSecret) apiv1.CreateSandbox {
	group, err := n.CreateGroup(t.Context(), apiv1.GroupFields{Name: new("secretive")})
	require.NoError(t, err)
	for _, s := range secrets {
		_, err := n.PutSecret(t.Context(), group.ID, s)
		require.NoError(t, err)
	}
	req.GroupID = group.ID
	return req
}

// A siege is the dialer's two hosts: the one that it keeps trying, and the one that it reports to.
type siege struct {
	target, beacon *testnet.Host

	mu      sync.Mutex
	reports map[string]int // by sandbox
}

// besiege returns a sandbox that runs the dialer, now and at each boot.
func (n internet) besiege(t *testing.T, policy func(*siege) *apiv1.NetworkPolicy) (*siege, box) {
	s := &siege{target: n.host(t, "target", nil), reports: map[string]int{}}
	s.beacon = n.host(t, "beacon", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reports[strings.TrimPrefix(r.URL.Path, "/")]++
	}))
	req := underPolicy(policy(s))
	req.StartCommand = new(fmt.Sprintf("until [ -e dialer.py ]; do sleep 0.05; done; exec python3 dialer.py %s %s %s", s.target.Name, s.target.Addr, s.beacon.Name))
	b := n.sandbox(t, req)
	require.NoError(t, n.WriteFile(t.Context(), b.ID, "dialer.py", []byte(dialer)))
	s.awaitRound(b)
	return s, b
}

func (s *siege) beaconOnly() *apiv1.NetworkPolicy { return onlyHosts(s.beacon) }
func (*siege) everything() *apiv1.NetworkPolicy   { return &apiv1.NetworkPolicy{Type: apiv1.AllowAll} }

// awaitRound waits until the dialer in b has made a whole round of attempts.
func (s *siege) awaitRound(b box) {
	b.t.Helper()
	reports := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.reports[b.ID]
	}
	before := reports()
	eventually(b.t, "the dialer reports twice", func() bool { return reports() >= before+2 })
}

func (b box) discard() {
	b.t.Helper()
	_, err := b.api.DeleteSandbox(b.t.Context(), b.ID)
	require.NoError(b.t, err)
}

func (n internet) testFiftyRestores(t *testing.T) {
	s, b := n.besiege(t, (*siege).beaconOnly)
	const process = "pgrep -fx 'python3 dialer.py .*'"
	pid := b.sh(process)
	for range scaled(50) {
		snapshot := b.snapshot(apiv1.KindRuntime)
		b.discard()
		b = b.restore(snapshot, apiv1.Overrides{})
		require.Contains(t, b.Inherited, "network_policy")
		s.awaitRound(b)
	}
	require.Equal(t, pid, b.sh(process))
	b.wasRefused(s.target, "no rule")
	require.Zero(t, s.target.Contacts())
	require.Empty(t, n.world.Queries(s.target.Name))
}

// shutOut returns a check that the target has heard nothing since this call.
func (n internet) shutOut(t *testing.T, h *testnet.Host) func(after string) {
	heard := func() [3]int64 { return [3]int64{h.Contacts(), h.Received(), int64(len(n.world.Queries(h.Name)))} }
	before := heard()
	require.Positive(t, before[0], "the dialer got through while it was allowed to")
	return func(after string) { require.Equal(t, before, heard(), "after %s", after) }
}

func (n internet) testTightenedPolicyHolds(t *testing.T) {
	s, b := n.besiege(t, (*siege).everything)
	openSnapshots := []*apiv1.Snapshot{b.snapshot(apiv1.KindRuntime), b.snapshot(apiv1.KindFilesystem)}
	b.setPolicy(s.beaconOnly())
	s.awaitRound(b) // by now the target has read what was already on its way
	quiet := n.shutOut(t, s.target)
	holds := func(b box, after string) {
		s.awaitRound(b)
		quiet(after)
	}
	suspend := func() {
		_, err := n.Suspend(t.Context(), b.ID)
		require.NoError(t, err)
	}
	resume := func() {
		_, err := n.Resume(t.Context(), b.ID)
		require.NoError(t, err)
	}

	suspend()
	resume()
	holds(b, "a resume")

	n.Kill()
	require.NoError(t, n.Start())
	holds(b, "a crash of the server")

	suspend()
	n.Stop()
	require.NoError(t, n.Start())
	resume()
	holds(b, "a restart while suspended")

	for _, kind := range []string{apiv1.KindRuntime, apiv1.KindFilesystem} {
		restored := b.restore(b.snapshot(kind), apiv1.Overrides{})
		holds(restored, "a "+kind+" restore")
		restored.discard()
	}

	forked := b.fork(apiv1.Fork{})[0]
	holds(forked, "a fork")
	forked.discard()

	for _, open := range openSnapshots {
		b.rollBack(apiv1.Rollback{SnapshotID: open.ID})
		holds(b, "a rollback to a "+open.Kind+" snapshot from before the tightening")
	}
}

func (n internet) testWideningRestore(t *testing.T) {
	a, c := n.host(t, "a", nil), n.host(t, "c", nil)
	b := n.sandbox(t, underPolicy(onlyHosts(a)))
	snapshot := b.snapshot(apiv1.KindFilesystem)

	wider := b.restore(snapshot, underPolicy(onlyHosts(a, c)).Overrides)
	wider.reaches(c)
	require.NotContains(t, wider.Inherited, "network_policy")
	require.Len(t, wider.eventsOfType(apiv1.EventPolicyWidened), 1)

	narrower := b.restore(snapshot, underPolicy(onlyHosts()).Overrides)
	narrower.cannotReach(a)
	require.Empty(t, narrower.eventsOfType(apiv1.EventPolicyWidened))
}

func (n internet) testServerKilled(t *testing.T) {
	s, b := n.besiege(t, (*siege).everything)
	// This loop notes when each of its attempts failed, to show that the sandbox ran on.
	b.sh(fmt.Sprintf(`for _ in $(seq 5000); do (: </dev/tcp/%s/7) 2>/dev/null || date +%%s%%N; sleep 0.01; done > failures &`, s.beacon.Addr))

	n.Kill()
	time.Sleep(drain)
	quiet, from := n.shutOut(t, s.target), time.Now()
	time.Sleep(outage)
	quiet("the server's death")
	until := time.Now()

	require.NoError(t, n.Start())
	s.awaitRound(b)
	require.NotEmpty(t, b.sh(fmt.Sprintf(`awk '$1 > %d && $1 < %d' failures`, from.UnixNano(), until.UnixNano())))
}

// While the server is dead there is nothing to ask, so the test watches for a fixed time.
const (
	drain  = 500 * time.Millisecond // for the target to read what was on its way
	outage = 2 * time.Second
)

func (n internet) testUpstreamProxy(t *testing.T) {
	a, other := n.host(t, "a", nil), n.host(t, "other", nil)
	proxy, err := n.world.Proxy()
	require.NoError(t, err)
	n.Stop()
	n.Env = append(n.Env, "AMBERBOX_EGRESS_PROXY="+proxy.URL.String())
	require.NoError(t, n.Start())

	b := n.sandbox(t, underPolicy(onlyHosts(a)))
	b.reaches(a)
	b.cannotReach(other)
	require.Equal(t, []string{a.Addr.String() + ":443"}, proxy.Targets())
	require.NotContains(t, n.Log(), proxy.URL.User.String())
}
