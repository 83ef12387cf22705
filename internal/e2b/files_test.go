package e2b

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

func TestLimitOfAnUpload(t *testing.T) {
	const limit, part = 100_000, "--b\r\nContent-Disposition: form-data; name=file; filename=f\r\n\r\nx\r\n"
	for _, files := range []int{limit, limit + 1} {
		r := httptest.NewRequest(http.MethodPost, "/files", strings.NewReader(strings.Repeat(part, files)+"--b--"))
		r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
		written := 0
		err := eachUpload(r, func(string, io.Reader) error {
			written++
			return nil
		})
		require.Equal(t, limit, written)
		if files == limit {
			require.NoError(t, err)
		} else {
			require.True(t, fault.Is(err, apiv1.ErrInvalidRequest), err)
		}
	}
}
