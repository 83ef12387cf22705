// Package ids makes identifiers.
package ids

import (
	"crypto/rand"
	"strings"
)

// randomLength gives 100 bits.
const randomLength = 20

// New returns an identifier such as "sbx_k3v…" for the prefix "sbx".
func New(prefix string) string {
	return prefix + "_" + strings.ToLower(rand.Text()[:randomLength])
}

// Has reports whether s has the form of an identifier with that prefix.
func Has(prefix, s string) bool {
	rest, ok := strings.CutPrefix(s, prefix+"_")
	return ok && len(rest) == randomLength
}
