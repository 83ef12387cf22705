package depot

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mock serves what AWS does and the tests' real store does not.
func mock(t *testing.T, serve http.HandlerFunc) (url string) {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	return server.URL
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	var requests atomic.Int32
	b, err := openBucket("s3://bucket?endpoint="+mock(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) <= tries {
			http.Error(w, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
		}
	}), "c")
	require.NoError(t, err)
	_, err = b.put(t.Context(), "name", []byte("data"))
	require.NoError(t, err)
}

func TestAPodsRoleSignsAndItsFailurePasses(t *testing.T) {
	var asked atomic.Int32
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock(t, func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, `{"AccessKeyId": "role", "SecretAccessKey": "secret", "Token": "token", "Expiration": "2100-01-01T00:00:00Z"}`)
	}))
	b, err := openBucket("s3://bucket?endpoint="+mock(t, func(_ http.ResponseWriter, r *http.Request) {
		assert.Contains(t, r.Header.Get("Authorization"), "Credential=role/")
	}), "c")
	require.NoError(t, err)
	_, err = b.put(t.Context(), "name", []byte("data"))
	require.ErrorIs(t, err, ErrUnavailable)
	_, err = b.put(t.Context(), "name", []byte("data"))
	require.NoError(t, err)
}

func TestARegionalEndpointNamesItsRegion(t *testing.T) {
	b, err := openBucket("s3://bucket?endpoint=https://s3.eu-west-1.amazonaws.com", "c")
	require.NoError(t, err)
	region, err := b.client.GetBucketLocation(t.Context(), b.name) // which asks nobody, since it is set
	require.NoError(t, err)
	require.Equal(t, "eu-west-1", region)
}
