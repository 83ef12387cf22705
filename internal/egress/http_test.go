package egress

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testnet"
)

// request sends a header as it is written, and returns the response's body.
func request(conn net.Conn, lines ...string) (string, error) {
	if _, err := io.WriteString(conn, strings.Join(lines, "\r\n")+"\r\n\r\n"); err != nil {
		return "", err
	}
	return response(conn)
}

func response(conn net.Conn) (string, error) {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func showHeader(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, strings.Join(r.Header.Values(name), ",")) }
}

func bearer(h *testnet.Host, token string) Secret {
	return Secret{Host: h.Name, Header: "authorization", Value: token}
}

func TestHTTPRuleJudgesEachRequest(t *testing.T) {
	a, b, forbidden := newHost(t, nil), newHost(t, nil), newHost(t, nil)
	g := newGuest(t, allow(plain(a), plain(b)))
	for _, bad := range [][]string{
		{"GET / HTTP/1.1", "Host: " + forbidden.Name},
		{"GET http://" + forbidden.Name + "/ HTTP/1.1", "Host: " + a.Name},
		{"GET / HTTP/1.1", "Host: " + a.Name + ":7"},
		{"GET / HTTP/1.1", "Host: " + forbidden.Addr.String()},
		{"GET / HTTP/1.0"},
		{"CONNECT " + a.Name + ":80 HTTP/1.1", "Host: " + a.Name},
	} {
		conn := g.dial("tcp", at(forbidden, 80))
		for _, h := range []*testnet.Host{a, a, b, a} {
			works(t, conn, h)
		}
		_, err := request(conn, bad...)
		requireRefused(t, err)
	}
	require.Equal(t, apiv1.Egress{Protocol: "http", Host: forbidden.Name, Port: 80, Reason: noHostRule}, g.refusal(noHostRule))
	require.Zero(t, forbidden.Contacts())
	_, err := g.tryGet("https://" + a.Name)
	requireRefused(t, err)
}

func TestHTTPRulePassesRequestsFaithfully(t *testing.T) {
	h := newHost(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, r.RequestURI, r.Header)
	})
	conn := newGuest(t, allow(plain(h))).dial("tcp", at(h, 80))
	fmt.Fprintf(conn, "GET /@a%%2Fb?x=1;y=%%zz HTTP/1.1\r\nHost: %s\r\nX-Mine: 1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n", h.Name)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	body, err := response(conn)
	require.NoError(t, err)
	require.Equal(t, "/@a%2Fb?x=1;y=%zzmap[X-Mine:[1]]", body)
}

func TestSecretIsAdded(t *testing.T) {
	h, other := newHost(t, showHeader("Authorization")), newHost(t, showHeader("Authorization"))
	for _, p := range []apiv1.NetworkPolicy{allowAll, allow(https(h), plain(h), https(other))} {
		g := newGuest(t)
		g.bindSecrets(p, bearer(h, "Bearer s3cret"))
		require.Equal(t, "Bearer s3cret", g.get("https://"+h.Name))
		require.Empty(t, g.get("http://"+h.Name))
		require.Empty(t, g.get("https://"+other.Name))

		contacts := other.Contacts()
		conn, err := g.dialTLS(other, h.Name)
		require.NoError(t, err)
		body, err := request(conn, "GET / HTTP/1.1", "Host: "+h.Name+":443", "Authorization: a", "Authorization: b", "Connection: Authorization")
		require.NoError(t, err)
		require.Equal(t, "Bearer s3cret", body)
		require.Equal(t, contacts, other.Contacts(), "the secret goes where the name leads, not where the guest dialled")

		conn, err = g.dialTLS(other, other.Name)
		require.NoError(t, err)
		require.Equal(t, "testnet CA", conn.ConnectionState().PeerCertificates[0].Issuer.CommonName)
		body, err = request(conn, "GET / HTTP/1.1", "Host: "+h.Name)
		require.NoError(t, err)
		require.Empty(t, body)

		g.bindSecrets(p, Secret{Host: h.Name, Header: "Authorization", Username: "git", Value: "token"})
		require.Equal(t, "Basic Z2l0OnRva2Vu", g.get("https://"+h.Name))
	}
}

func TestSecretRefusals(t *testing.T) {
	h, other := newHost(t, nil), newHost(t, nil)
	g := newGuest(t)
	g.bindSecrets(allow(https(h), https(other)), bearer(h, "s3cret"))
	for _, c := range []struct {
		reason     error
		line, host string
	}{
		{errHostMismatch, "GET /", other.Name},
		{errHostMismatch, "GET https://" + other.Name + "/", h.Name},
		{errTrace, "TRACE /", h.Name},
		{errNoHost, "GET /", h.Name + ":8443"},
	} {
		conn, err := g.dialTLS(h, h.Name)
		require.NoError(t, err)
		_, err = request(conn, c.line+" HTTP/1.1", "Host: "+c.host)
		requireRefused(t, err)
		g.refusal(c.reason.Error())
	}

	require.Error(t, tls.Client(g.dial("tcp", at(h, 443)), &tls.Config{ServerName: h.Name}).Handshake())
	g.refusal(string(errHandshake))

	g.bindSecrets(allow(https(other)), bearer(h, "s3cret"))
	_, err := g.dialTLS(h, h.Name)
	requireRefused(t, err)
	require.Zero(t, h.Contacts()+other.Contacts())
}

func TestSecretNeedsATrustedUpstream(t *testing.T) {
	impostor := newHost(t, func(http.ResponseWriter, *http.Request) { t.Error("the impostor got a request") })
	world.Point("real.example.test", impostor.Addr)
	g := newGuest(t)
	g.bindSecrets(allowAll, Secret{Host: "real.example.test", Header: "X-Key", Value: "s3cret"})
	_, err := g.tryGet("https://real.example.test")
	requireRefused(t, err)
	require.Equal(t, "real.example.test", g.refusal(string(errUntrusted)).Host)
}

func TestRedirectCarriesNoSecret(t *testing.T) {
	second := newHost(t, showHeader("Authorization"))
	first := newHost(t, http.RedirectHandler("https://"+second.Name, http.StatusFound).ServeHTTP)
	g := newGuest(t)
	g.bindSecrets(allow(https(first)), bearer(first, "s3cret"))
	_, err := g.tryGet("https://" + first.Name)
	require.ErrorIs(t, err, errNoSuchHost)
	require.Equal(t, second.Name, g.refusal(noHostRule).Host)

	g.bindSecrets(allowAll, bearer(first, "s3cret"))
	require.Empty(t, g.get("https://"+first.Name))
}

func TestChangedSecretsCutConnections(t *testing.T) {
	h, other := newHost(t, nil), newHost(t, nil)
	for _, p := range []apiv1.NetworkPolicy{allowAll, allow(https(h), https(other))} {
		g := newGuest(t, p)
		bystander, err := g.dialTLS(other, other.Name)
		require.NoError(t, err)
		var bound []Secret
		for _, next := range [][]Secret{{bearer(h, "one")}, {bearer(h, "two")}, nil} {
			conn, err := g.dialTLS(h, h.Name)
			require.NoError(t, err)
			works(t, conn, h)
			g.bindSecrets(p, bound...)
			works(t, conn, h)

			g.bindSecrets(p, next...)
			requireRefused(t, poke(conn))
			works(t, bystander, other)
			bound = next
		}
	}
}

func TestSecretHostStreams(t *testing.T) {
	h := newHost(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			fmt.Fprint(w, lines.Text())
			_ = control.Flush()
		}
		panic(http.ErrAbortHandler)
	})
	g := newGuest(t)
	g.bindSecrets(allow(https(h)), bearer(h, "s3cret"))
	body, send := io.Pipe()
	go fmt.Fprintln(send, "one")
	resp, err := g.client().Post("https://"+h.Name, "text/plain", body)
	require.NoError(t, err)
	defer resp.Body.Close()
	expect(t, resp.Body, "one")
	fmt.Fprintln(send, "two")
	expect(t, resp.Body, "two")
	send.Close()
	_, err = io.ReadAll(resp.Body)
	require.Error(t, err, "a broken response must not pass for a whole one")
}

func TestSecretHostWebSocket(t *testing.T) {
	h := newHost(t, func(w http.ResponseWriter, r *http.Request) {
		if ws, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(r.Context(), ws, websocket.MessageText)
			defer conn.Close()
			fmt.Fprint(conn, r.Header.Get("Authorization"))
			_, _ = io.Copy(conn, conn)
		}
	})
	g := newGuest(t)
	g.bindSecrets(allow(https(h)), bearer(h, "s3cret"))
	ws, _, err := websocket.Dial(t.Context(), "wss://"+h.Name, &websocket.DialOptions{HTTPClient: g.client()}) //nolint:bodyclose // The library closes it.
	require.NoError(t, err)
	conn := websocket.NetConn(t.Context(), ws, websocket.MessageText)
	expect(t, conn, "s3cret")
	ping(t, conn)
	g.bind(denyAll)
	requireRefused(t, poke(conn))
}

func TestCAIsKept(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "ca")
	inDir := func(c *Config) { c.CADir = dir }
	first := newGateway(t, inDir).CACert()
	require.Equal(t, first, newGateway(t, inDir).CACert())
	require.NotContains(t, string(first), "KEY")
	info, err := os.Stat(filepath.Join(dir, CAFile))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())

	require.NoError(t, os.WriteFile(filepath.Join(dir, CAFile), first, 0o600))
	_, err = New(Config{CADir: dir})
	require.ErrorContains(t, err, CAFile, "a damaged CA is not silently replaced")
}
