package console

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
)

// assets has static/vendor only if console.mk has fetched it.
//
//go:embed static templates
var assets embed.FS

// pages are parsed at first use, since every CLI call starts this program too.
var pages = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("layout.html").Funcs(formats()).Option("missingkey=error").ParseFS(assets, "templates/*.html"))
	files, _ := fs.Glob(assets, "templates/pages/*.html") // the pattern is valid
	all := map[string]*template.Template{}
	for _, file := range files {
		all[strings.TrimSuffix(path.Base(file), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(assets, file))
	}
	return all
})

// etags has an entry for each static file.
var etags = sync.OnceValue(func() map[string]string {
	tags := map[string]string{}
	_ = fs.WalkDir(assets, "static", func(name string, _ fs.DirEntry, _ error) error {
		if content, err := assets.ReadFile(name); err == nil { // else it is a folder
			tags[name] = fmt.Sprintf(`"%x"`, sha256.Sum256(content))
		}
		return nil
	})
	return tags
})

func serveStatic(w http.ResponseWriter, r *http.Request) {
	name := "static/" + r.PathValue("file")
	if etags()[name] == "" {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", etags()[name])
	http.ServeFileFS(w, r, assets, name)
}
