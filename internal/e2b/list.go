package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	defaultPage = 100
	maxPage     = 1000
)

// number returns a parameter of the query, or fallback if there is none.
func (c call) number(name string, fallback int64) (int64, error) {
	written := c.URL.Query().Get(name)
	if written == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(written, 10, 64)
	if err != nil {
		return 0, fault.Invalid("%s must be a whole number", name)
	}
	return n, nil
}

func (c call) page() (apiv1.Page, error) {
	limit, err := c.number("limit", defaultPage)
	if err == nil && (limit < 1 || limit > maxPage) {
		err = fault.Invalid("limit must be from 1 to %d", maxPage)
	}
	return apiv1.Page{Limit: int(limit), StartingAfter: c.URL.Query().Get("nextToken")}, err
}

func answerPage[T, V any](c call, page apiv1.List[T], view func(T) V) error {
	views := make([]V, len(page.Data))
	for i, item := range page.Data {
		views[i] = view(item)
	}
	if page.NextCursor != nil {
		c.w.Header().Set("X-Next-Token", *page.NextCursor)
	}
	return answer(c.w, http.StatusOK, views)
}

func (d *door) list(c call) error {
	query := c.URL.Query()
	if c.URL.Path == "/sandboxes" {
		query.Set("state", running)
	}
	page, pageErr := c.page()
	search, err := readSearch(query)
	if err := cmp.Or(pageErr, err); err != nil {
		return err
	}
	if ref := query.Get("template"); ref != "" {
		if search.Template, err = d.m.FindTemplate(c.caller, untagged(ref)); fault.Is(err, apiv1.ErrNotFound) {
			search.Template.SnapshotID = ref // Sandboxes outlive their snapshot.
		} else if err != nil {
			return err
		}
	}
	found, err := d.m.SearchSandboxes(c.caller, search, page)
	if err != nil {
		return err
	}
	return answerPage(c, found, view)
}

func readSearch(query url.Values) (s control.Search, err error) {
	wanted := strings.Split(cmp.Or(strings.Join(query["state"], ","), running+","+paused), ",")
	if slices.ContainsFunc(wanted, func(state string) bool { return state != running && state != paused }) {
		return s, fault.Invalid("state must be running, paused or both")
	}
	for status, state := range states {
		if slices.Contains(wanted, state) {
			s.Status = append(s.Status, string(status))
		}
	}
	order := cmp.Or(query.Get("order"), "desc")
	if s.OldestFirst = order == "asc"; !s.OldestFirst && order != "desc" {
		return s, fault.Invalid("order must be asc or desc")
	}
	if after := query.Get("startedAfter"); after != "" {
		if s.CreatedSince, err = time.Parse(time.RFC3339, after); err != nil {
			return s, fault.Invalid("startedAfter must be a time such as 2030-01-02T15:04:05Z")
		}
	}
	s.Metadata, err = readMetadata(query.Get("metadata"))
	return s, err
}

// readMetadata reads a query within the query, whose keys and values are encoded once more.
func readMetadata(filter string) (pairs []string, _ error) {
	values, err := url.ParseQuery(filter)
	for key := range values {
		pair, pairErr := url.PathUnescape(key + "=" + values.Get(key))
		pairs, err = append(pairs, pair), errors.Join(err, pairErr)
	}
	if err != nil {
		return nil, fault.Invalid("the metadata filter must be percent-encoded pairs, like user=ada&app=chat")
	}
	return pairs, nil
}
