// Package text reads the files that people write, however their editor saved them.
package text

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes bounds a text, as UTF-8.
const MaxBytes = 4 << 20

// Read reads UTF-8, or the UTF-16 that a byte order mark announces. Its errors quote none of it.
func Read(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	switch text := string(data); {
	case len(text) > MaxBytes:
		return "", fmt.Errorf("it is larger than %d MiB", MaxBytes>>20)
	case strings.Contains(text, "\x00"):
		return "", errors.New("it has NUL bytes, as a binary file or UTF-16 without a byte order mark does; save it as UTF-8")
	default:
		return text, err
	}
}

// ReadFile is Read for a path, which its errors leave to the caller to name.
func ReadFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	defer file.Close()
	return Read(file)
}

// WithUnixLineEnds returns text with the line ends of other systems replaced.
func WithUnixLineEnds(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
}
