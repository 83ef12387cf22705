package cli

import (
	"encoding/base64"
	"unicode/utf8"

	"github.com/amberbox/amberbox/apiv1"
)

// maxCaptureBytes is how much of each stream --json holds.
const maxCaptureBytes = 64 << 20

// capture collects a command's output for --json.
type capture struct{ stdout, stderr cappedBuffer }

// into returns the execution with the output, in base64 unless both streams are UTF-8.
func (c *capture) into(execution apiv1.Execution) apiv1.Execution {
	execution.Encoding, execution.Stdout, execution.Stderr = apiv1.EncodingUTF8, string(c.stdout.data), string(c.stderr.data)
	if !utf8.Valid(c.stdout.data) || !utf8.Valid(c.stderr.data) {
		encode := base64.StdEncoding.EncodeToString
		execution.Encoding, execution.Stdout, execution.Stderr = apiv1.EncodingBase64, encode(c.stdout.data), encode(c.stderr.data)
	}
	execution.Truncated = execution.Truncated || c.stdout.cut || c.stderr.cut
	return execution
}

// cappedBuffer keeps the first maxCaptureBytes written to it.
type cappedBuffer struct {
	data []byte
	cut  bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	n := min(len(p), maxCaptureBytes-len(b.data))
	b.data, b.cut = append(b.data, p[:n]...), b.cut || n < len(p)
	return len(p), nil
}
