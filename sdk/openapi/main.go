// Openapi prints the document that a server serves at /v1/openapi.json. The
// SDKs' types are generated from it.
package main

import (
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/preview"
)

func main() {
	reply := httptest.NewRecorder()
	api.New(nil, nil, slog.New(slog.DiscardHandler), api.NewMetrics(), preview.Domain{}).
		ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/v1/openapi.json", nil))
	if reply.Code != http.StatusOK {
		log.Fatal(reply.Body)
	}
	if _, err := reply.Body.WriteTo(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
