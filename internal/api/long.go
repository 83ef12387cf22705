package api

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"unicode/utf8"

	"github.com/amberbox/amberbox/apiv1"
)

// pieceBytes is how much of a long text is quoted at once.
const pieceBytes = 32 << 10

// marshalReply writes v. The encoder holds a string whole, and control characters
// take six bytes each, so a guest's long texts are written in pieces instead.
func marshalReply(w io.Writer, v any) error {
	var long [][2]string // names and texts, in the order of the fields
	switch r := v.(type) {
	case apiv1.Execution:
		if len(r.Stdout)+len(r.Stderr) > pieceBytes {
			long, r.Stdout, r.Stderr = [][2]string{{"stdout", r.Stdout}, {"stderr", r.Stderr}}, "", ""
			v = r
		}
	case apiv1.File:
		if r.Content != nil && len(*r.Content) > pieceBytes {
			long, r.Content = [][2]string{{"content", *r.Content}}, new("")
			v = r
		}
	}
	if long == nil {
		return json.MarshalWrite(w, v, replyOptions)
	}
	rest, err := json.Marshal(v, replyOptions)
	for _, field := range long {
		if err != nil {
			return err
		}
		start := `"` + field[0] + `":"` // No string holds this, since its quotes would be escaped.
		at := bytes.Index(rest, []byte(start)) + len(start)
		if _, err = w.Write(rest[:at]); err == nil {
			err = writeEscaped(w, field[1])
		}
		rest = rest[at:]
	}
	if err == nil {
		_, err = w.Write(rest)
	}
	return err
}

// writeEscaped writes what a JSON string has between its quotes.
func writeEscaped(w io.Writer, text string) (err error) {
	for quoted := []byte(nil); text != "" && err == nil; {
		n := min(len(text), pieceBytes)
		for n < min(len(text), pieceBytes+utf8.UTFMax) && !utf8.RuneStart(text[n]) {
			n++
		}
		quoted, _ = jsontext.AppendQuote(quoted[:0], text[:n]) // It replaces what is not UTF-8.
		_, err = w.Write(quoted[1 : len(quoted)-1])
		text = text[n:]
	}
	return err
}
