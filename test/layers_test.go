package test

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/testbed"
)

const module = "github.com/amberbox/amberbox/"

// layers are those of docs/architecture.md, from the top down.
var layers = [][]string{
	{"cli"},
	{"server"},
	{"console", "e2b"},
	{"api"},
	{"preview"},
	{"cluster"},
	{"control"},
	{"store", "node"},
	{"machine", "pilot", "disk", "layer", "depot", "egress", "image", "agent", "guest", "template", "mcp"},
	{"link", "client"},
	{"wire", "tunnel", "policy", "archive", "tree", "durable", "ids", "pki", "text"},
	{"fault"},
	{"apiv1"},
}

// sharedWithClients are the packages that a program on another machine may be built from.
var sharedWithClients = []string{"apiv1", "client", "template", "mcp", "tree", "tunnel", "text"}

func TestImportsPointDown(t *testing.T) {
	depth := func(name string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
	}
	for _, top := range []string{"apiv1", "client", "internal"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(testbed.Root(), top), func(dir string, d fs.DirEntry, err error) error {
			if err != nil || !d.IsDir() {
				return err
			}
			if strings.Contains(d.Name(), "test") {
				return fs.SkipDir
			}
			pkg, _ := build.ImportDir(dir, 0) // a folder may hold no Go
			if len(pkg.GoFiles) == 0 {
				return nil
			}
			assert.NotEmpty(t, pkg.Doc, "package %s has no comment", pkg.Name)
			assert.NotEqual(t, -1, depth(pkg.Name), "give package %s a layer", pkg.Name)
			for _, path := range pkg.Imports {
				if imported := filepath.Base(path); strings.HasPrefix(path, module) {
					assert.Greater(t, depth(imported), depth(pkg.Name), "%s imports %s", pkg.Name, imported)
					if slices.Contains(sharedWithClients, pkg.Name) {
						assert.Contains(t, sharedWithClients, imported, "%s imports it", pkg.Name)
					}
				}
			}
			return nil
		}))
	}
}
