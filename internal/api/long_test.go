package api

import (
	"bytes"
	"encoding/json/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

func TestLongTextsAreWrittenAsShortOnesAre(t *testing.T) {
	const decoy = `"stdout":"","content":"`
	for shift := range 4 {
		text := strings.Repeat("\x00", pieceBytes-shift) + "😀\"" + strings.Repeat("é\n", pieceBytes)
		for _, v := range []any{
			apiv1.Execution{Command: decoy, Stdout: text}, apiv1.Execution{Stdout: decoy, Stderr: text}, apiv1.File{Path: decoy, Content: &text},
		} {
			var got, want bytes.Buffer
			require.NoError(t, marshalReply(&got, v))
			require.NoError(t, json.MarshalWrite(&want, v, replyOptions))
			require.True(t, bytes.Equal(want.Bytes(), got.Bytes()))
		}
	}
}
