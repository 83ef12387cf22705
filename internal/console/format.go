package console

import (
	"encoding/json/v2"
	"fmt"
	"html/template"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/amberbox/amberbox/apiv1"
)

// formats are the functions that templates call.
func formats() template.FuncMap {
	return template.FuncMap{
		"text": text, "lines": lines, "sentence": sentence, "bytes": byteSize, "span": span, "rule": describeRule, "link": link, "dict": dict,
		"ago":    func(t time.Time) string { return humanize.Time(t) },
		"stamp":  func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"count":  humanize.Comma,
		"credit": func(micros int64) string { return humanize.Commaf(float64(micros) / 1e6) },
		"has":    slices.Contains[[]string],
		"list":   func(items ...string) []string { return items },
		"json":   func(v any) (string, error) { b, err := json.Marshal(v); return string(b), err },
	}
}

// text marks the characters with which a guest could hide or reorder what is shown.
func text(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || r == '\t' {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

// lines splits a file's content into text.
func lines(content string) (all []string) {
	for line := range strings.Lines(content) {
		all = append(all, text(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")))
	}
	return all
}

// sentence makes one of an API's message.
func sentence(message string) string {
	if message == "" {
		return ""
	}
	first := []rune(text(message))
	first[0] = unicode.ToUpper(first[0])
	return string(first) + "."
}

func byteSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// span writes a count of seconds exactly, as in "1 h 30 min".
func span(seconds int64) string {
	var parts []string
	for _, unit := range []struct {
		name    string
		seconds int64
	}{{"d", 86400}, {"h", 3600}, {"min", 60}, {"s", 1}} {
		if n := seconds / unit.seconds; n > 0 {
			parts, seconds = append(parts, fmt.Sprint(n, " ", unit.name)), seconds%unit.seconds
		}
	}
	if parts == nil {
		return "0 s"
	}
	return strings.Join(parts, " ")
}

func describeRule(r apiv1.Rule) string {
	if r.Protocol == apiv1.ProtocolHTTP {
		return "http://" + r.Host
	}
	described, separator := r.Host+r.CIDR, ":"
	for _, port := range r.Ports {
		described, separator = described+separator+strconv.Itoa(port), ","
	}
	return described
}

// link returns the present page with one parameter changed, from the start of its list.
func link(query url.Values, name, value string) string {
	query = maps.Clone(query)
	query.Del("after")
	if query.Del(name); value != "" {
		query.Set(name, value)
	}
	return "?" + query.Encode()
}

// dict gives a template several arguments, as names and values in turn.
func dict(pairs ...any) data {
	d := data{}
	for pair := range slices.Chunk(pairs, 2) {
		d[pair[0].(string)] = pair[1]
	}
	return d
}
