package e2b

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	metadataHeader = "X-Metadata-"
	// maxUploads is how many files one request may bring.
	maxUploads = 100_000
	// readAhead spares a system call for each small read of a form.
	readAhead = 128 << 10
)

func (d *door) download(w http.ResponseWriter, r *http.Request) error {
	g, err := d.guestOfFile(w, r, "read")
	if err != nil {
		return err
	}
	return g.use(control.Read, func(use *control.Use) error {
		content, err := use.Guest.ReadFile(r.Context(), r.URL.Query().Get("path"))
		if err != nil {
			return err
		}
		defer content.Close()
		h, name := w.Header(), content.File.Name
		h.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), apiv1.MediaRaw))
		h.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": name}))
		// A browser may show a signed URL, and the file must not act for this origin.
		h.Set("Content-Security-Policy", "sandbox")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		if size := content.File.SizeBytes; size > 0 { // The files in /proc claim to be empty.
			h.Set("Content-Length", strconv.FormatInt(size, 10))
		}
		if r.Method == http.MethodHead {
			return nil
		}
		if _, err := content.WriteTo(w); err != nil {
			panic(http.ErrAbortHandler) // so that the client sees that the file is not whole
		}
		return nil
	})
}

// written describes an uploaded file.
type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (d *door) upload(w http.ResponseWriter, r *http.Request) error {
	g, err := d.guestOfFile(w, r, "write")
	if err != nil {
		return err
	}
	attributes := map[string]string{}
	for name := range r.Header {
		if key, ok := strings.CutPrefix(name, metadataHeader); ok {
			attributes[metadataAttribute+strings.ToLower(key)] = r.Header.Get(name)
		}
	}
	metadata := metadataOf(attributes)
	var files []written
	err = g.use(control.Write, func(use *control.Use) error {
		return eachUpload(r, func(path string, content io.Reader) error {
			file, err := use.Guest.WriteFileWith(r.Context(), path, attributes, uploadBody{content})
			files = append(files, written{Name: file.Name, Path: file.Path, Type: apiv1.TypeFile, Metadata: metadata})
			return err
		})
	})
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, files)
}

// eachUpload calls write with the body, or with each file of a form. The path
// in the query, which a signature covers, overrides the files' own.
func eachUpload(r *http.Request, write func(path string, content io.Reader) error) (err error) {
	r.Body = io.NopCloser(bufio.NewReaderSize(r.Body, readAhead))
	switch strings.ToLower(r.Header.Get("Content-Encoding")) {
	case "", "identity":
	case "gzip":
		if r.Body, err = gzip.NewReader(r.Body); err != nil {
			return errBadBody
		}
	default:
		return fault.Invalid("Content-Encoding must be gzip, or left out")
	}
	path := r.URL.Query().Get("path")
	form, err := r.MultipartReader()
	if err != nil {
		if strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
			return errBadBody
		}
		return write(path, r.Body)
	}
	for count := 0; ; {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && count > 0: // A wrapped one means that the form was cut short.
			return nil
		case err != nil:
			return fault.Invalid(`the form was cut short, or has no part named "file"`)
		case part.FormName() != "file":
			continue
		case path != "" && count > 0:
			return fault.Invalid("the query names one path, but the form has more files; only the first was written")
		case count == maxUploads:
			return fault.Invalid("a request can bring %d files at most; the rest were not written", maxUploads)
		}
		count++
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // Part.FileName drops the folders.
		if err := write(cmp.Or(path, formEscapes.Replace(params["filename"])), part); err != nil {
			return err
		}
	}
}

// formEscapes undoes what forms do to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

var errBadBody = fault.Invalid("the request's body was cut short, or is not encoded as its headers say")

// uploadBody blames the client for the errors of a file's content. It fills each
// read, since every one is a frame to the guest and a form yields 4 KiB at a time.
type uploadBody struct{ r io.Reader }

func (b uploadBody) Read(p []byte) (n int, err error) {
	for more := 0; n < len(p) && err == nil; n += more {
		more, err = b.r.Read(p[n:])
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errBadBody
	}
	return n, err
}
