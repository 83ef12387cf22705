package agent

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// Encode returns b as base64, or else as UTF-8 in which each run of invalid
// bytes has become a replacement character.
func Encode(b []byte, encoding string) string {
	switch {
	case encoding == apiv1.EncodingBase64:
		return base64.StdEncoding.EncodeToString(b)
	case utf8.Valid(b):
		return string(b)
	}
	return strings.ToValidUTF8(string(b), "\uFFFD")
}

// Decode returns the bytes that a request's field stands for.
func Decode(field, s, encoding string) ([]byte, error) {
	if encoding == "" || encoding == apiv1.EncodingUTF8 {
		return []byte(s), nil
	}
	if encoding != apiv1.EncodingBase64 {
		return nil, fault.Invalid("encoding must be utf8 or base64")
	}
	b, err := base64.StdEncoding.DecodeString(s)
	if err != nil {
		return nil, fault.Invalid("%s is not valid base64: %v", field, err)
	}
	return b, nil
}

// encodable returns how much of b can be encoded without splitting a character.
func encodable(b []byte, encoding string) int {
	if encoding == apiv1.EncodingBase64 {
		return len(b)
	}
	for i := max(0, len(b)-utf8.UTFMax+1); i < len(b); i++ {
		if !utf8.FullRune(b[i:]) {
			return i
		}
	}
	return len(b)
}
