// Package dashboard embeds and serves the web pages, which are built from src into dist.
package dashboard

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"

	"github.com/klauspost/compress/gzhttp"
)

//go:embed dist
var distFS embed.FS

// Handler serves the dashboard's embedded files. The files hold no patient data, so a browser may
// cache them, but must revalidate each by ETag on every use.
func Handler() http.Handler {
	// Errors from fs.Sub, fs.Glob and fs.ReadFile are ignored, because reading files embedded in
	// the program cannot fail.
	dist, _ := fs.Sub(distFS, "dist")
	names, _ := fs.Glob(dist, "*")
	etags := make(map[string]string)
	for _, name := range names {
		contents, _ := fs.ReadFile(dist, name)
		etags[path.Join("/", name)] = fmt.Sprintf(`W/"%.12x"`, sha256.Sum256(contents))
	}
	etags["/"] = etags["/index.html"]

	files := http.FileServerFS(dist)
	return gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if etag, ok := etags[r.URL.Path]; ok {
			w.Header().Set("Cache-Control", "no-cache")
			w.Header().Set("ETag", etag)
		}
		files.ServeHTTP(w, r)
	}))
}
