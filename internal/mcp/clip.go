package mcp

import (
	"strings"
	"unicode/utf8"
)

const (
	// pageBytes is the most output or file content in one reply: some 4,000 tokens.
	pageBytes  = 16 << 10
	errorBytes = 2 << 10
)

// head returns at most n bytes of b's start, and does not end within a character.
func head(b []byte, n int) []byte {
	if len(b) <= n {
		return b
	}
	for i := n; i > max(0, n-utf8.UTFMax); i-- {
		if utf8.RuneStart(b[i]) {
			return b[:i]
		}
	}
	return b[:n]
}

// tail returns at most n bytes of b's end, and does not start within a character.
func tail(b []byte, n int) []byte {
	b = b[max(0, len(b)-n):]
	for i := range min(len(b), utf8.UTFMax) {
		if utf8.RuneStart(b[i]) {
			return b[i:]
		}
	}
	return b
}

// text returns b as UTF-8 that is no longer than b.
func text(b []byte) string { return strings.ToValidUTF8(string(b), "?") }
