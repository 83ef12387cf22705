package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"

	"github.com/amberbox/amberbox/internal/fault"
)

const (
	maxName    = 253 // RFC 1035
	maxLabel   = 63
	maxWritten = 1024 // a host as written, before IDN mapping

	wildcard    = "*."
	portExample = `{"cidr":"203.0.113.7/32","ports":[5432]}`
)

// hostnames is idna.Lookup, but for the underscores and the hyphens that real
// host names have. Name checks the characters instead.
var hostnames = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// Host returns one exact host in canonical form, or a fault.Invalid.
func Host(written string) (string, error) {
	host, err := parseHost(written)
	if err != nil {
		return "", fault.Invalid("invalid host: %v", err)
	}
	if strings.HasPrefix(host, wildcard) {
		return "", fault.Invalid("invalid host: %q is a wildcard; write one exact name, like %q", host, "api"+host[1:])
	}
	return host, nil
}

// Name returns the canonical form of a name that a guest sent, or "" if it is
// not a host name. An address is not one. Unlike Host, it maps no Unicode.
func Name(sent string) string {
	name := strings.TrimSuffix(sent, ".")
	if len(name) > maxName || strings.ContainsFunc(name, isForeign) {
		return ""
	}
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > maxLabel {
			return ""
		}
	}
	if strings.Trim(last, "0123456789") == "" {
		return ""
	}
	return strings.ToLower(name)
}

func isForeign(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

// parseHost reads a name, a wildcard or an https URL of either. Its errors do
// not repeat the parts of a URL that may hold a credential.
func parseHost(written string) (string, error) {
	if len(written) > maxWritten {
		return "", fmt.Errorf("the host is longer than %d characters", maxName)
	}
	if strings.Contains(written, "@") {
		return "", errors.New(`a host takes no user or password; write it like "api.example.com", and keep credentials in a secret`)
	}
	scheme, host, isURL := strings.Cut(written, "://")
	if !isURL {
		host = written
	}
	if cidr, err := netip.ParsePrefix(host); err == nil {
		return "", fmt.Errorf(`%q is an address range; write {"cidr":%q}`, host, cidr.Masked())
	}
	var path string
	if i := strings.IndexAny(host, "/?#"); i >= 0 {
		host, path = host[:i], host[i:]
	}
	bare, _, hasPort := strings.Cut(host, ":")
	if addr, err := netip.ParseAddr(bare); err == nil {
		return "", fmt.Errorf(`%q is an address; write {"cidr":"%s/32","ports":[443]}`, bare, addr)
	}
	switch {
	case strings.Count(host, ":") > 1:
		return "", errors.New(`sandboxes have no IPv6; write a name like "api.example.com"`)
	case isURL && strings.EqualFold(scheme, "http"):
		return "", fmt.Errorf(`an http:// URL is ambiguous; write %q for HTTPS, or {"host":%q,"protocol":"http"} for plain HTTP`, bare, bare)
	case isURL && !strings.EqualFold(scheme, "https"):
		return "", errors.New("a host rule allows only HTTPS or HTTP; for other protocols write " + portExample)
	case hasPort:
		return "", fmt.Errorf("a host takes no port; write %q for HTTPS on 443, or for other ports %s", bare, portExample)
	case path != "" && (path != "/" || !isURL):
		return "", fmt.Errorf("a host takes no path; write %q, which allows all of its paths", bare)
	}
	return parsePattern(host)
}

// parsePattern reads a name or a wildcard.
func parsePattern(pattern string) (string, error) {
	if pattern == "*" {
		return "", errors.New(`"*" is not a host; write {"type":"allow_all"} to allow every host`)
	}
	base, isWildcard := strings.CutPrefix(pattern, wildcard)
	if strings.Contains(base, "*") || strings.HasPrefix(base, ".") {
		return "", fmt.Errorf(`%q is not a wildcard; write it like "*.example.com", with * as the whole first label`, pattern)
	}
	ascii, err := hostnames.ToASCII(base)
	if err == nil {
		// What is stored is read again, and mapping can give a name that breaks the rule on directions.
		_, err = hostnames.ToASCII(ascii)
	}
	name := Name(ascii)
	if err != nil || name == "" {
		return "", fmt.Errorf(`%q is not a host name; write one name like "api.example.com"`, pattern)
	}
	single := !strings.Contains(name, ".")
	if !isWildcard {
		if single {
			return "", fmt.Errorf(`%q is not a full name; write it like "api.example.com"`, pattern)
		}
		return name, nil
	}
	if suffix, icann := publicsuffix.PublicSuffix(name); single || icann && suffix == name {
		return "", fmt.Errorf(`%q covers everyone's domains; write one domain, like "*.example.%s"`, pattern, name)
	}
	return wildcard + name, nil
}
