package server

import (
	"net/http"

	"github.com/amberbox/amberbox/internal/control"
)

func (p *parts) withMCP(_ *control.Manager, _, next http.Handler) http.Handler { return next }
