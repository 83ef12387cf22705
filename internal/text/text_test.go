package text

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEncodings(t *testing.T) {
	for _, saved := range []string{"A=é", "\ufeffA=é", "\xff\xfeA\x00=\x00\xe9\x00", "\xfe\xff\x00A\x00=\x00\xe9"} {
		text, err := Read(strings.NewReader(saved))
		require.NoError(t, err)
		assert.Equal(t, "A=é", text)
	}
	_, err := Read(strings.NewReader("A\x00=\x00\xe9\x00"))
	assert.ErrorContains(t, err, "UTF-16")
}

func TestLimitOfAText(t *testing.T) {
	_, err := Read(strings.NewReader(strings.Repeat("x", 4<<20)))
	require.NoError(t, err)
	_, err = Read(strings.NewReader(strings.Repeat("x", 4<<20+1)))
	assert.ErrorContains(t, err, "larger than 4 MiB")
}
