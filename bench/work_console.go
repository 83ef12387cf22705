package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
)

func consoleRows() []row { return []row{atScale("Console's list", 500, consoleList)} }

// consoleList measures the first page of sandboxes, as a signed-in browser gets it.
func consoleList(a *amberbox) func() float64 {
	browser := &http.Client{Jar: must(cookiejar.New(nil))}
	read := func(resp *http.Response, err error) []byte {
		check(err)
		defer resp.Body.Close()
		expect(resp.StatusCode == http.StatusOK, "the console answered %s", resp.Status)
		return must(io.ReadAll(resp.Body))
	}
	read(browser.PostForm(a.URL()+"/console/sign-in", url.Values{"key": {a.Key}})) //nolint:bodyclose // read closes it.
	return func() float64 {
		var page []byte
		took := timed(func() { page = read(browser.Get(a.URL() + "/console/")) }) //nolint:bodyclose // read closes it.
		rows := bytes.Count(page, []byte(`<tr id="row-`))
		expect(rows == 50, "the page holds %d sandboxes", rows)
		return took
	}
}
