package api

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

var freeBuffer = buffer{enlarge: func() error { return nil }}

func FuzzBodies(f *testing.F) {
	f.Add([]byte(`{"path":"a","content":"aGk=","encoding":"base64","mode":"644"}`))
	f.Add([]byte(`{"type":"resize","rows":24,"cols":80}`))
	f.Add([]byte(`{"network_ceiling":{"type":"allow_list","rules":["a.test",{"cidr":"203.0.113.7"}]},"expires_at":null}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, content, err := readWriteFile(freeBuffer, bytes.NewReader(body))
		require.True(t, err == nil && len(content) < len(body) || fault.Public(err) != nil, "%v", err)
		if size, err := readResize(body); err == nil {
			require.True(t, min(size.Rows, size.Cols) >= 0 && max(size.Rows, size.Cols) <= math.MaxUint16)
		}
		var custom struct {
			apiv1.GroupFields
			ExpiresAt apiv1.Expiry `json:"expires_at"`
		}
		if unmarshal(body, &custom) == nil {
			require.True(t, custom.NetworkCeiling.Set || custom.NetworkCeiling.Policy == nil)
		}
	})
}
