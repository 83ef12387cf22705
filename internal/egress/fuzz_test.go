package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/policy"
)

func clientHello(name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	var hello bytes.Buffer
	serverName(io.TeeReader(server, &hello))
	return hello.Bytes()
}

func FuzzNames(f *testing.F) {
	f.Add(clientHello("Api.Example.com"))
	f.Add([]byte("GET / HTTP/1.1\r\nHost: Api.Example.com:80\r\n\r\n"))
	f.Add([]byte("GET http://a.example.com./ HTTP/1.1\r\nHost: b.example.com\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		for _, name := range []string{serverName(bytes.NewReader(sent)), requestName(bytes.NewReader(sent))} {
			require.Equal(t, policy.Name(name), name)
		}
	})
}

func FuzzQuery(f *testing.F) {
	packet, err := new(dns.Msg).SetQuestion("Api.Example.com.", dns.TypeA).SetEdns0(4096, true).Pack()
	require.NoError(f, err)
	f.Add(packet)
	f.Fuzz(func(t *testing.T, packet []byte) {
		query := parseQuery(packet)
		if query == nil {
			return
		}
		// The name that is judged has the labels of the name that was asked for.
		if asked := query.Question[0].Name; policy.Name(asked) != "" {
			require.Equal(t, dns.SplitDomainName(dns.CanonicalName(asked)), dns.SplitDomainName(policy.Name(asked)))
		}
	})
}

func TestLimitsOfAHeader(t *testing.T) {
	const start = "GET / HTTP/1.1\r\nHost: a.test\r\n"
	for limit, rest := range map[int]func(n int) string{
		500:       func(n int) string { return strings.Repeat("a:\r\n", n-1) },
		256 << 10: func(n int) string { return "a:" + strings.Repeat("x", n-len(start+"a:\r\n\r\n")) + "\r\n" },
	} {
		name := func(n int) string {
			return requestName(iotest.OneByteReader(strings.NewReader(start + rest(n) + "\r\n")))
		}
		require.Equal(t, "a.test", name(limit))
		require.Empty(t, name(limit+1))
	}
}
