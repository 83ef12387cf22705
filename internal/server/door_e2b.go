package server

import (
	"net/http"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/e2b"
)

func (p *parts) withE2B(m *control.Manager, _, next http.Handler) http.Handler {
	return e2b.New(m, p.log, p.front.previews, next)
}
