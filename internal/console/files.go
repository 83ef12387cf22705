package console

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"mime"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	// A page shows this much of a file or a folder.
	maxShownBytes   = 256 << 10
	maxShownLines   = 5000
	maxShownEntries = 500
	// glanceTimeout bounds the wait for a guest, which may never answer.
	glanceTimeout = 30 * time.Second
)

// A place is a file or a folder, as its page shows it.
type place struct {
	apiv1.File
	// Folder is what the names of its entries are appended to.
	Folder string
	// Next is where a folder's next page starts, if it has one.
	Next        string
	Lines       []string
	Binary, Cut bool
}

type crumb struct{ Name, Path string }

func showFiles(v *visit) error {
	return v.showTab("files", func(sb apiv1.Sandbox, with data) error {
		if sb.Status != apiv1.Running {
			return nil
		}
		asked := cmp.Or(v.query("path"), ".")
		p, err := v.look(asked)
		with["Place"], with["Problem"], with["Crumbs"] = p, v.problem(err), crumbs(cmp.Or(p.Path, asked))
		return nil
	})
}

func (v *visit) look(at string) (p place, _ error) {
	guest, err := v.Manager.Glance(v.caller, v.id)
	if err != nil {
		return p, err
	}
	ctx, cancel := context.WithTimeout(v.ctx, glanceTimeout)
	defer cancel()
	if p.File, err = guest.Stat(ctx, at); err != nil {
		return p, err
	}
	if p.Type == apiv1.TypeDirectory || p.Type == apiv1.TypeSymlink {
		endTurn, err := v.Manager.AwaitBuffer(ctx, v.caller)
		if err != nil {
			return p, err
		}
		defer endTurn()
		folder, err := guest.List(ctx, at, false)
		if err == nil {
			skip, _ := strconv.Atoi(v.query("after")) // or else from the start
			return listing(folder, skip), nil
		} else if p.Type == apiv1.TypeDirectory {
			return p, err
		}
	}
	return excerpt(ctx, guest, at)
}

// listing returns one page of a folder, with the folders in it first.
func listing(folder apiv1.File, skip int) place {
	rank := map[string]int{apiv1.TypeDirectory: -1}
	slices.SortFunc(folder.Entries, func(a, b apiv1.Entry) int {
		return cmp.Or(rank[a.Type]-rank[b.Type], cmp.Compare(a.Name, b.Name))
	})
	p := place{File: folder, Folder: strings.TrimSuffix(folder.Path, "/") + "/"}
	skip = min(max(skip, 0), len(p.Entries))
	if p.Entries = p.Entries[skip:]; len(p.Entries) > maxShownEntries {
		p.Entries, p.Next = p.Entries[:maxShownEntries], strconv.Itoa(skip+maxShownEntries)
	}
	return p
}

// excerpt returns the start of a file.
func excerpt(ctx context.Context, guest *agent.Client, at string) (place, error) {
	download, err := guest.ReadFile(ctx, at)
	if err != nil {
		return place{}, err
	}
	defer download.Close()
	content, err := io.ReadAll(io.LimitReader(download, maxShownBytes+1))
	p := place{File: download.File, Binary: bytes.ContainsRune(content, 0), Cut: len(content) > maxShownBytes}
	if p.Lines = lines(string(content)); len(p.Lines) > maxShownLines {
		p.Lines, p.Cut = p.Lines[:maxShownLines], true
	}
	return p, err
}

// crumbs returns the way from the root to a path. Of a deep one it returns the end.
func crumbs(to string) (way []crumb) {
	const most = 32
	for at := path.Clean(to); at != "/" && at != "." && len(way) < most; at = path.Dir(at) {
		way = append(way, crumb{Name: path.Base(at), Path: at})
	}
	slices.Reverse(way)
	return way
}

func uploadFile(v *visit) error { return v.forward("/files") }

// downloadFile sends a file in a way that no browser will render.
func downloadFile(v *visit) error {
	if site := v.r.Header.Get("Sec-Fetch-Site"); site == "same-site" || site == "cross-site" {
		return fault.New(apiv1.ErrForbidden, "another site asked for this download; start it from the console's file browser")
	}
	use, err := v.Manager.UseAwake(v.caller, v.id)
	if err != nil {
		return err
	}
	defer use.Done()
	download, err := use.Guest.ReadFile(v.ctx, v.query("path"))
	if err != nil {
		return err
	}
	defer download.Close()
	h := v.w.Header()
	h.Set("Content-Type", apiv1.MediaRaw)
	h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": text(path.Base(v.query("path")))}))
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	if _, err := download.WriteTo(v.w); err != nil {
		panic(http.ErrAbortHandler) // It must not look complete.
	}
	return nil
}
