package test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
)

// callAs sends a request with a key, if it is not empty, and further header
// names and values. It returns the text only of JSON and plain replies, since others may never end.
func callAs(t *testing.T, s *testbed.Server, key, route, body string, headers ...string) (int, http.Header, string) {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req := must(http.NewRequestWithContext(t.Context(), method, "http://"+s.Listen+path, strings.NewReader(body)))
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	if media := resp.Header.Get("Content-Type"); !strings.Contains(media, "json") && !strings.HasPrefix(media, "text/plain") {
		return resp.StatusCode, resp.Header, ""
	}
	return resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))
}

// documentedRoute is an operation of the OpenAPI document.
type documentedRoute struct {
	method, path string
	OperationID  string
	Parameters   []struct {
		Name, In string
		Required bool
	}
	RequestBody struct {
		Content map[string]struct {
			Schema struct {
				Ref string `json:"$ref"`
			}
		}
	}
	requiredFields []string
}

func (r documentedRoute) admin() bool    { return strings.HasPrefix(r.path, "/v1/admin/") }
func (r documentedRoute) targeted() bool { return strings.Contains(r.path, "{") }

// documentedRoutes returns every route, in an order in which an owner can call
// them all: deletes last, and a resource's after those of its parts.
func documentedRoutes(t *testing.T, s *testbed.Server) (routes []documentedRoute) {
	var doc struct {
		Paths      map[string]map[string]documentedRoute
		Components struct {
			Schemas map[string]struct{ Required []string }
		}
	}
	_, _, text := callAs(t, s, "", "GET /v1/openapi.json", "")
	require.NoError(t, json.Unmarshal([]byte(text), &doc))
	for path, methods := range doc.Paths {
		for method, r := range methods {
			r.method, r.path = strings.ToUpper(method), path
			schema := strings.TrimPrefix(r.RequestBody.Content[apiv1.MediaJSON].Schema.Ref, "#/components/schemas/")
			r.requiredFields = doc.Components.Schemas[schema].Required
			routes = append(routes, r)
		}
	}
	rank := func(r documentedRoute) int {
		return map[string]int{http.MethodGet: -1, http.MethodDelete: 1000 - len(r.path)}[r.method]
	}
	slices.SortFunc(routes, func(a, b documentedRoute) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.path, b.path), cmp.Compare(a.method, b.method))
	})
	return routes
}

// estate is an account with one resource of every kind, all in one group.
type estate struct {
	customer
	box box
	// byFolder has the value of a path's parameter, by the segment before it.
	byFolder map[string]string
	// byName has the value of a query parameter or a body's field.
	byName map[string]any
	// bodies has the requests that need more than their required fields, by operation.
	bodies map[string][]string
}

func newEstate(t *testing.T, s *testbed.Server) estate {
	c, ctx := newCustomer(t, s, ""), t.Context()
	group := c.group(t, "private", 0)
	must(c.PutSecret(ctx, group, apiv1.PutSecret{Name: "token", Host: "api.test", Value: "value"}))
	image := loadImage(t, c.Client, "private", imagetest.DockerArchive(t, greeter(t, "private")))
	b := create(t, c.Client, apiv1.CreateSandbox{GroupID: group, Overrides: apiv1.Overrides{Name: "private", Metadata: map[string]string{"a": "b"}}})
	b.sh("echo private >note")
	snapshot := must(c.CreateSnapshot(ctx, b.ID, apiv1.CreateSnapshot{Name: "private"}))
	execution := b.exec(apiv1.Exec{Command: "cat >>note", Background: true, OpenStdin: true})
	key := must(c.Keys().Create(ctx, apiv1.CreateKey{}))
	return estate{
		customer: c, box: b,
		byFolder: map[string]string{
			"nodes": "worker", "accounts": c.id, "keys": key.ID, "groups": group, "secrets": "token", "images": image.ID,
			"sandboxes": b.ID, "executions": execution.ID, "snapshots": snapshot.ID,
		},
		byName: map[string]any{
			"sandbox_id": b.ID, "snapshot_id": snapshot.ID, "group_id": group, "starting_after": b.ID, "name": "private", "metadata": "a=b",
			"path": "note", "content": "changed", "signal": "KILL", "host": "api.test", "value": "changed",
			"amount_micros": 1, "reference": "registry.test/image", "port": 8080,
		},
		bodies: map[string][]string{
			"createSandbox": {
				fmt.Sprintf(`{"snapshot_id":%q}`, snapshot.ID), `{"snapshot_id":"private"}`,
				fmt.Sprintf(`{"group_id":%q}`, group), `{"group_id":"private"}`,
			},
			"createKey":      {fmt.Sprintf(`{"group_id":%q}`, group)},
			"exec":           {`{"command":"echo changed >note"}`},
			"extendSandbox":  {`{"additional_seconds":1}`},
			"updateSandbox":  {`{"name":"changed"}`},
			"updateSnapshot": {`{"name":"changed"}`},
			"updateGroup":    {`{"concurrency_limit":5}`},
			"updateAccount":  {`{"name":"changed"}`},
		},
	}
}

// The routes that are not about one group's resources.
var (
	// selfServing ones change the caller's own account, and can name nothing of another's.
	selfServing = []string{"createGroup", "pullImage", "loadImage", "importSnapshot"}
	// accountWide ones show what all groups of an account share.
	accountWide = []string{"getOwnAccount", "listImages", "getImage"}
)

// aim returns the request line and the bodies with which a route reaches for the estate.
func (e estate) aim(t *testing.T, r documentedRoute, withParameter string) (line string, bodies []string) {
	t.Helper()
	segments := strings.Split(r.path, "/")
	for i, segment := range segments {
		if segment == "{port}" {
			segments[i] = fmt.Sprint(e.byName["port"])
		} else if strings.HasPrefix(segment, "{") {
			require.Contains(t, e.byFolder, segments[i-1], "give the estate a resource for %s", r.path)
			segments[i] = e.byFolder[segments[i-1]]
		}
	}
	value := func(name string) any {
		require.Contains(t, e.byName, name, "give the estate a value for %s", r.OperationID)
		return e.byName[name]
	}
	query := url.Values{}
	for _, p := range r.Parameters {
		if p.In == "query" && (p.Required || p.Name == withParameter) {
			query.Set(p.Name, fmt.Sprint(value(p.Name)))
		}
	}
	if bodies = e.bodies[r.OperationID]; bodies == nil {
		fields := map[string]any{}
		for _, name := range r.requiredFields {
			fields[name] = value(name)
		}
		if bodies = []string{""}; r.RequestBody.Content != nil {
			bodies[0] = string(must(json.Marshal(fields)))
		}
	}
	return r.method + " " + strings.Join(segments, "/") + "?" + query.Encode(), bodies
}

// state returns all that the owner can see of the estate.
func (e estate) state(t *testing.T) map[string]string {
	execution := must(e.Execution(t.Context(), e.box.ID, e.byFolder["executions"], apiv1.Attach{}))
	state := map[string]string{"execution": execution.Status}
	for _, path := range []string{
		"account", "keys", "groups", "groups/private/secrets", "images", "sandboxes", "snapshots",
		"sandboxes/" + e.box.ID + "/events", "sandboxes/" + e.box.ID + "/files?path=note",
	} {
		status, _, text := callAs(t, e.server, e.key, "GET /v1/"+path, "")
		require.Equal(t, http.StatusOK, status, text)
		state[path] = text
	}
	return state
}

// requireUnlisted calls a list, alone and with each filter that could find the estate.
func (e estate) requireUnlisted(t *testing.T, r documentedRoute, key string) {
	t.Helper()
	filters := []string{""}
	for _, p := range r.Parameters {
		if e.byName[p.Name] != nil {
			filters = append(filters, p.Name)
		}
	}
	for _, filter := range filters {
		line, _ := e.aim(t, r, filter)
		status, _, text := callAs(t, e.server, key, line, "")
		if status != http.StatusOK {
			assert.True(t, status == http.StatusForbidden || filter != "" && status < http.StatusInternalServerError, "%s: %s", line, text)
			continue
		}
		for _, id := range e.byFolder {
			assert.NotContains(t, text, id, line)
		}
	}
}

func TestEveryRouteKeepsToItsCaller(t *testing.T) {
	s := shared(t)
	e := newEstate(t, s)
	e.group(t, "next door", 0)
	stranger := newCustomer(t, s, "").key
	neighbour := e.withKey(t, apiv1.CreateKey{GroupID: "next door"}).key
	reader := e.withKey(t, apiv1.CreateKey{ReadOnly: true}).key
	operator := must(s.Keys().Create(t.Context(), apiv1.CreateKey{})).Key
	eventually(t, "it has usage to hide", func() bool { return len(must(client.Collect(e.Usage(t.Context(), apiv1.UsageFilter{})))) > 0 })
	before, routes := e.state(t), documentedRoutes(t, s)
	require.Greater(t, len(routes), 50)

	for _, r := range routes {
		line, bodies := e.aim(t, r, "")
		refuses := func(who, key string, statuses ...int) {
			for _, body := range bodies {
				status, _, text := callAs(t, s, key, line, body)
				assert.Contains(t, statuses, status, "%s %s, by %s: %s", line, body, who, text)
			}
		}
		refuses("no key", "", http.StatusUnauthorized)
		refuses("an unknown key", "abx_"+strings.Repeat("a", 40), http.StatusUnauthorized)
		if r.admin() {
			for _, key := range []string{stranger, neighbour, reader, e.key, operator} {
				refuses("a key that is not the admin's", key, http.StatusForbidden)
			}
			continue
		}
		if r.method != http.MethodGet {
			refuses("a read-only key", reader, http.StatusForbidden)
		}
		outsiders := map[string]string{"another account": stranger, "the admin": s.Key, "another group": neighbour}
		if slices.Contains(accountWide, r.OperationID) {
			delete(outsiders, "another group")
		}
		for who, key := range outsiders {
			switch {
			case r.targeted() || e.bodies[r.OperationID] != nil:
				refuses(who, key, http.StatusForbidden, http.StatusNotFound)
			case r.method == http.MethodGet:
				e.requireUnlisted(t, r, key)
			default:
				assert.Contains(t, selfServing, r.OperationID, "give the estate bodies that aim this route at it")
			}
		}
		if r.method == http.MethodGet {
			callAs(t, s, reader, line, "")
		}
	}
	require.Equal(t, before, e.state(t))

	// The same requests find their target when its owner makes them, so the
	// refusals above were for the caller.
	for _, r := range routes {
		if key := e.key; r.targeted() && !strings.Contains(r.path, "/nodes/") { // a single host has none
			if r.admin() {
				key = s.Key
			} else if r.OperationID == "deleteKey" { // the admin's route has had the first
				e.byFolder["keys"] = must(e.Keys().Create(t.Context(), apiv1.CreateKey{})).ID
			}
			line, bodies := e.aim(t, r, "")
			status, _, text := callAs(t, s, key, line, bodies[0])
			assert.NotContains(t, []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, status, "%s: %s", line, text)
		}
	}
	for _, sb := range must(client.Collect(e.Sandboxes(t.Context(), apiv1.SandboxFilter{}))) {
		adopt(t, e.Client, &sb)
	}
}
