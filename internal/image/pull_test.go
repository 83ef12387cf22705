package image

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/image/imagetest"
)

var credentials = PullOptions{Username: imagetest.Username, Password: imagetest.Password}

func TestPull(t *testing.T) {
	host := imagetest.Serve(t, imagetest.Registry())
	digest, err := sample(t, "a").Digest()
	require.NoError(t, err)
	for _, reference := range []string{
		imagetest.Push(t, host+"/app:one", sample(t, "a")),
		imagetest.Push(t, host+"/app:multi", multiPlatform(t)),
		host + "/app@" + digest.String(),
	} {
		var done, total int64
		opts := credentials
		opts.AllowAddr = netip.Addr.IsLoopback
		opts.Progress = func(d, t int64) { done, total = d, t }
		img, err := newStore(t).Pull(t.Context(), reference, opts)
		require.NoError(t, err)
		requireSample(t, "a", img)
		require.Positive(t, total)
		require.Equal(t, total, done)
	}
}

func TestPullRefuses(t *testing.T) {
	registry := imagetest.Registry()
	host := imagetest.Serve(t, registry)
	private := imagetest.Push(t, host+"/app", sample(t, "a"))
	closed := httptest.NewServer(nil)
	closed.Close()
	cutOff := imagetest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			fmt.Fprint(w, "{")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
		registry.ServeHTTP(w, r)
	}))
	echo := imagetest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, ok := r.BasicAuth(); ok {
			fmt.Fprintf(w, `{"echo":%q}`, password)
			return
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token"`, r.Host))
		w.WriteHeader(http.StatusUnauthorized)
	}))
	for name, tc := range map[string]struct {
		reference string
		opts      PullOptions
		status    int
		want      string
	}{
		"missing tag":      {host + "/app:none", credentials, 404, "no image"},
		"missing name":     {host + "/none", credentials, 404, "no image"},
		"bad reference":    {"https://robot:" + imagetest.Password + "@" + host + "/app", credentials, 400, "not valid"},
		"no credentials":   {private, PullOptions{}, 403, "username and password"},
		"bad credentials":  {private, PullOptions{Username: "other", Password: imagetest.Password}, 403, "refused the credentials"},
		"other platform":   {imagetest.Push(t, host+"/app:s390x", foreign(t)), credentials, 400, "linux/s390x"},
		"unreachable":      {closed.Listener.Addr().String() + "/app", credentials, 502, "connection refused"},
		"cut off":          {cutOff + "/app", credentials, 502, "cannot pull"},
		"echoed password":  {echo + "/app", credentials, 502, "cannot pull"},
		"refused registry": {private, PullOptions{AllowAddr: func(netip.Addr) bool { return false }}, 403, "may not reach"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStore(t)
			_, err := s.Pull(t.Context(), tc.reference, tc.opts)
			requireFault(t, err, tc.status, tc.want)
			requireEmpty(t, s)
		})
	}
}

func TestAllowAddrJudgesRedirectsAndRealms(t *testing.T) {
	var reached atomic.Bool
	target := imagetest.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	target = "http://" + strings.Replace(target, "127.0.0.1", "localhost", 1)
	for name, send := range map[string]http.HandlerFunc{
		"redirect": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/v2/" {
				http.Redirect(w, r, target, http.StatusFound)
			}
		},
		"realm": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", target))
			w.WriteHeader(http.StatusUnauthorized)
		},
	} {
		t.Run(name, func(t *testing.T) {
			// Both servers are on loopback, so the guard tells them apart by time:
			// it allows nothing once the registry has answered.
			var answered atomic.Bool
			host := imagetest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				answered.Store(true)
				send(w, r)
			}))
			opts := PullOptions{AllowAddr: func(netip.Addr) bool { return !answered.Load() }}
			_, err := newStore(t).Pull(t.Context(), host+"/app", opts)
			requireFault(t, err, http.StatusForbidden, "may not reach")
			require.True(t, answered.Load())
			require.False(t, reached.Load())
		})
	}
}
