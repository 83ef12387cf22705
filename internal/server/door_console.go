package server

import (
	"net/http"

	"github.com/amberbox/amberbox/internal/console"
	"github.com/amberbox/amberbox/internal/control"
)

func (p *parts) withConsole(m *control.Manager, v1, next http.Handler) http.Handler {
	return console.New(console.Config{Manager: m, V1: v1, Previews: p.front.previews, PublicURL: p.PublicURL, Log: p.log}, next)
}
