package api

import (
	"bytes"
	"context"
	"io"
	"mime"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	// maxInlineBytes bounds a file that is read as JSON, and so held in memory.
	maxInlineBytes = 16 << 20
	// maxWriteFileBytes bounds the JSON of an upload. Raw transfers have no limit.
	maxWriteFileBytes = 2 * maxInlineBytes
)

func (d *door) registerFiles() {
	put := op("writeFile", "PUT /sandboxes/{id}/files", "Upload a file or a tree")
	put.Description = "With ?path= the body is the file itself, or as application/x-tar a tree to unpack into that folder. Without it the body is JSON."
	handle(d, answers(put, http.StatusOK, content[apiv1.File](d)), d.writeFile)
	d.registered(put).RequestBody = &huma.RequestBody{Content: content[apiv1.WriteFile](d, apiv1.MediaRaw, apiv1.MediaTar)}

	get := op("readFile", "GET /sandboxes/{id}/files", "Download, describe or list a path")
	get.Description = "Accept selects JSON, which holds up to 16 MiB, the file itself, or a tar of a folder's contents."
	handle(d, answers(get, http.StatusOK, content[apiv1.File](d, apiv1.MediaRaw, apiv1.MediaTar)), d.readFile)

	remove := op("deleteFile", "DELETE /sandboxes/{id}/files", "Delete a file or a folder")
	handle(d, answers(remove, http.StatusOK, content[apiv1.Deleted](d)), d.deleteFile)
}

// ByPath is a sandbox and a path in it.
type ByPath struct {
	ByID
	Path string `query:"path" required:"true" doc:"Absolute, or from the user's home folder."`
}

func (d *door) writeFile(ctx context.Context, c control.Caller, in *struct {
	ByID
	Raw
	Path string `query:"path" doc:"Absolute, or from the user's home folder."`
	Mode string `query:"mode" doc:"Octal permissions of a file, such as 755."`
}) (*huma.StreamResponse, error) {
	mediaType, _, _ := mime.ParseMediaType(in.r.Header.Get("Content-Type"))
	path, mode, isTree := in.Path, in.Mode, mediaType == apiv1.MediaTar
	body := requestBody{in.r.Body}
	switch {
	case path == "" && (isTree || mediaType == apiv1.MediaRaw || mode != ""):
		return nil, fault.Invalid("give ?path= with a raw body or a tar, or else path, content and mode as JSON")
	case isTree && mode != "":
		return nil, fault.Invalid("mode is for one file; a tar brings its own modes")
	case path == "":
		return d.buffering(ctx, c, in.ID, control.Write, func(w http.ResponseWriter, use *control.Use, b buffer) error {
			given, content, err := readWriteFile(b, body)
			if err != nil {
				return err
			}
			file, err := use.Guest.WriteFile(b.ctx, given.Path, given.Mode, bytes.NewReader(content))
			return answer(w, file, err)
		}), nil
	}
	return d.using(c, in.ID, control.Write, func(w http.ResponseWriter, use *control.Use) error {
		if isTree {
			folder, err := use.Guest.WriteTree(ctx, path, body)
			return answer(w, folder, err)
		}
		file, err := use.Guest.WriteFile(ctx, path, mode, body)
		return answer(w, file, err)
	}), nil
}

// readWriteFile reads the JSON form of an upload. Huma cannot, since it would
// hold the other forms in memory too.
func readWriteFile(b buffer, body io.Reader) (file apiv1.WriteFile, content []byte, err error) {
	data, err := b.read(body, maxWriteFileBytes+1)
	if err != nil {
		return file, nil, err
	}
	if len(data) > maxWriteFileBytes {
		return file, nil, fault.New(apiv1.ErrTooLarge, "the JSON is over %d MiB; send the file itself as the body, with ?path=", maxWriteFileBytes>>20)
	}
	var given struct {
		apiv1.WriteFile
		Content *string `json:"content"` // If it is left out, that must not empty the file.
	}
	switch err := unmarshal(data, &given); {
	case err != nil:
		return file, nil, fault.Invalid("%.300s (to send the file itself as the body, give ?path=)", err.Error())
	case given.Content == nil:
		return file, nil, fault.Invalid(`content is required; give "" for an empty file`)
	}
	content, err = agent.Decode("content", *given.Content, given.Encoding)
	return given.WriteFile, content, err
}

func (d *door) readFile(ctx context.Context, c control.Caller, in *struct {
	ByPath
	Raw
	Encoding  string `query:"encoding" enum:"utf8,base64" doc:"Of content. Default: utf8 if the file is valid as that, else base64."`
	Stat      bool   `query:"stat" doc:"Only describes the path, and does not follow a symlink at its end."`
	List      bool   `query:"list" doc:"Gives a folder's entries, of which there may be 100,000."`
	Recursive bool   `query:"recursive" doc:"With list, all that is under the folder."`
}) (*huma.StreamResponse, error) {
	if in.Stat && in.List {
		return nil, fault.Invalid("give stat or list, not both")
	}
	if isTree := in.accepts(apiv1.MediaTar); !in.Stat && !in.List && (isTree || in.accepts(apiv1.MediaRaw)) {
		return d.using(c, in.ID, control.Read, func(w http.ResponseWriter, use *control.Use) error {
			if isTree {
				return sendDownload(ctx, w, use.Guest.ReadTree, in.Path, apiv1.MediaTar)
			}
			return sendDownload(ctx, w, use.Guest.ReadFile, in.Path, apiv1.MediaRaw)
		}), nil
	}
	return d.buffering(ctx, c, in.ID, control.Read, func(w http.ResponseWriter, use *control.Use, b buffer) (err error) {
		var file apiv1.File
		switch {
		case in.Stat:
			file, err = use.Guest.Stat(b.ctx, in.Path)
		case in.List:
			if err = b.enlarge(); err == nil {
				file, err = use.Guest.List(b.ctx, in.Path, in.Recursive)
			}
		default:
			file, err = readInline(b, use.Guest, in.Path, in.Encoding)
		}
		return answer(w, file, err)
	}), nil
}

// sendDownload answers with what open gives. If that breaks off, so does the
// reply, which must not look complete.
func sendDownload(ctx context.Context, w http.ResponseWriter, open func(context.Context, string) (*agent.Download, error), path, mediaType string) error {
	download, err := open(ctx, path)
	if err != nil {
		return err
	}
	defer download.Close()
	w.Header().Set("Content-Type", mediaType)
	if size := download.File.SizeBytes; mediaType == apiv1.MediaRaw && size > 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	}
	sent, err := download.WriteTo(w)
	if err != nil && sent > 0 {
		panic(http.ErrAbortHandler)
	} else if err != nil {
		w.Header().Del("Content-Length")
	}
	return err
}

// readInline returns a file with its content.
func readInline(b buffer, guest *agent.Client, path, encoding string) (apiv1.File, error) {
	download, err := guest.ReadFile(b.ctx, path)
	if err != nil {
		return apiv1.File{}, err
	}
	defer download.Close()
	file := download.File
	var content []byte
	if file.SizeBytes <= maxInlineBytes {
		content, err = b.read(download, maxInlineBytes+1)
	}
	switch {
	case err != nil:
		return file, err
	case max(file.SizeBytes, int64(len(content))) > maxInlineBytes:
		return file, fault.New(apiv1.ErrTooLarge, "%s is over %d MiB; download it with Accept: %s", file.Path, maxInlineBytes>>20, apiv1.MediaRaw)
	case encoding != "":
		file.Encoding = encoding
	case utf8.Valid(content):
		file.Encoding = apiv1.EncodingUTF8
	default:
		file.Encoding = apiv1.EncodingBase64
	}
	file.Content = new(agent.Encode(content, file.Encoding))
	return file, nil
}

func (d *door) deleteFile(ctx context.Context, c control.Caller, in *struct {
	ByPath
	Recursive bool `query:"recursive" doc:"Deletes a folder with all that is in it."`
}) (*huma.StreamResponse, error) {
	return d.using(c, in.ID, control.Write, func(w http.ResponseWriter, use *control.Use) error {
		file, err := use.Remove(ctx, in.Path, in.Recursive)
		return answer(w, apiv1.Deleted{Object: "file", ID: file.Path, Deleted: true}, err)
	}), nil
}
