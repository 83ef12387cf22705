package egress

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/policy"
)

// lastWords is how long one direction of a connection may go on after the other failed.
const lastWords = time.Second

const errNoServerName policy.Refusal = "a host rule needs TLS with a readable server name"

// serveTCP carries one connection of the guest, by its name or by its address.
func (f *flow) serveTCP(guest *net.TCPConn) error {
	dst := destination(guest)
	rules := f.gate.rules.Load()
	needsName := rules.NeedsName(dst)
	if needsName && dst.Port() == policy.PortHTTP {
		return f.serveHTTP(guest, target{dialled: dst})
	}

	var name string
	var head []byte
	if needsName {
		name, head = readHello(guest, handshakeTimeout)
	} else if dst.Port() == policy.PortHTTPS && len(rules.secrets) > 0 && rules.Address(dst) == nil {
		name, head = readHello(guest, speakFirstWait)
	}
	t := target{name: name, dialled: dst, secrets: f.gate.rules.Load().secrets[name]}
	switch {
	case len(t.secrets) > 0:
		return f.terminateTLS(replay(guest, head), t)
	case !needsName:
		return f.passByAddress(guest, head)
	case name == "":
		return errNoServerName
	default:
		return f.passByName(guest, head, t)
	}
}

// passByName joins the guest to the host that its ClientHello names.
func (f *flow) passByName(guest *net.TCPConn, head []byte, t target) error {
	f.entry = webEntry(t.name, policy.PortHTTPS)
	upstream, err := f.dialHost(t)
	if !isRefusal(err) {
		f.allowed()
	}
	if err != nil {
		return err
	}
	return relay(guest, upstream, head, nil)
}

// passByAddress joins the guest to the address that it dialled.
func (f *flow) passByAddress(guest *net.TCPConn, head []byte) error {
	dst := destination(guest)
	conn, err := f.dial("tcp4", dst, func(rules *ruleset) error { return rules.Address(dst) })
	if err != nil {
		// Nothing was read, but on these ports a name that was looked up is very likely the one meant.
		if f.entry.Host != "" && isWeb(dst) {
			f.entry.Protocol = webEntry(f.entry.Host, dst.Port()).Protocol
		}
		if !isRefusal(err) {
			f.allowed()
		}
		return err
	}
	upstream := conn.(*net.TCPConn)
	return relay(guest, upstream, head, func() error {
		defer f.allowed()
		if !isWeb(dst) {
			return nil
		}
		return f.overhear(guest, io.MultiReader(bytes.NewReader(head), io.TeeReader(guest, upstream)))
	})
}

// overhear learns the host of a connection that passed by its address, from
// bytes that are sent on as they are read.
func (f *flow) overhear(guest *net.TCPConn, sent io.Reader) error {
	dst := destination(guest)
	read := requestName
	if dst.Port() == policy.PortHTTPS {
		read = serverName
	}
	name := within(guest, handshakeTimeout, func() string { return read(sent) })
	if name == "" {
		return nil
	}
	f.entry = webEntry(name, dst.Port())

	// A later host rule spares the connection only if that rule could have made
	// it: TLS, to an address that the gateway itself resolved the name to.
	verified := dst.Port() == policy.PortHTTPS && f.gate.names.resolved(name, dst.Addr())
	if !verified {
		f.entry.Address = dst.Addr().String()
	}
	return f.admit(func(rules *ruleset) error {
		refusal := rules.Address(dst)
		if refusal != nil && verified {
			refusal = rules.HostAt(name, dst)
		}
		return cmp.Or(refusal, rules.sameSecrets(name, dst.Port(), nil))
	})
}

func isWeb(dst netip.AddrPort) bool {
	return dst.Port() == policy.PortHTTPS || dst.Port() == policy.PortHTTP
}

func webEntry(name string, port uint16) apiv1.Egress {
	protocol := apiv1.ProtocolHTTPS
	if port == policy.PortHTTP {
		protocol = apiv1.ProtocolHTTP
	}
	return apiv1.Egress{Protocol: protocol, Host: name, Port: int(port)}
}

// relay sends head upstream and then copies both ways until each has ended.
// If set, first runs before the guest's bytes are copied, while replies flow.
func relay(guest, upstream *net.TCPConn, head []byte, first func() error) error {
	if len(head) > 0 {
		if _, err := upstream.Write(head); err != nil {
			return err
		}
	}
	replies := make(chan error, 1)
	go func() {
		err := splice(guest, upstream)
		if err != nil {
			reset(guest, upstream)
		}
		replies <- err
	}()

	var err error
	if first != nil {
		err = first()
	}
	if err != nil {
		reset(guest, upstream)
	} else if err = splice(upstream, guest); err != nil {
		// A server that hangs up on an upload has usually said why.
		_ = upstream.SetDeadline(time.Now().Add(lastWords))
		_ = guest.SetDeadline(time.Now().Add(lastWords))
	}
	return cmp.Or(err, <-replies)
}

// splice copies in the kernel, and passes on the end of the stream.
func splice(dst, src *net.TCPConn) error {
	if _, err := dst.ReadFrom(src); err != nil {
		return err
	}
	return dst.CloseWrite()
}
