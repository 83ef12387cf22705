package preview

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// maxDomain leaves room for a port's label in a DNS name.
const maxDomain = 200

var domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// Domain is the DNS name under which each exposed port has a host of its own.
type Domain struct {
	name string
	// public is nil if clients reach the server directly.
	public *url.URL
}

// NewDomain checks a server's settings. publicURL is empty unless a proxy
// stands before the server.
func NewDomain(name, publicURL string) (Domain, error) {
	d := Domain{name: canonical(name)}
	if len(d.name) > maxDomain || !domainName.MatchString(d.name) {
		return d, fmt.Errorf("preview-domain %q is not a DNS name such as preview.example.com", name)
	}
	if publicURL == "" {
		return d, nil
	}
	var err error
	if d.public, err = url.Parse(publicURL); err != nil || d.public.Hostname() == "" || d.public.Scheme != "http" && d.public.Scheme != "https" {
		return d, fmt.Errorf("public-url %q is not a URL such as https://api.example.com", publicURL)
	}
	if _, ok := d.Label(d.public.Host); ok {
		return d, fmt.Errorf("public-url is under preview-domain %s, where every name is a sandbox's; give previews a domain of their own", d.name)
	}
	return d, nil
}

func canonical(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// Label returns what comes before the domain in a request's Host, if that is under it.
func (d Domain) Label(host string) (label string, ok bool) {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.CutSuffix(canonical(host), "."+d.name)
}

// URL returns a label's URL, with the scheme and port by which r came.
func (d Domain) URL(r *http.Request, label string) string {
	reached := d.public
	if reached == nil {
		reached = &url.URL{Scheme: "http", Host: r.Host}
		if r.TLS != nil {
			reached.Scheme = "https"
		}
	}
	host := label + "." + d.name
	if port := reached.Port(); port != "" {
		host = net.JoinHostPort(host, port)
	}
	return reached.Scheme + "://" + host
}
