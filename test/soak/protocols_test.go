package soak

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

type object = map[string]any

// sendJSON is send with a JSON body. It decodes the reply into out, unless that is nil.
func (u *user) sendJSON(method, path string, header http.Header, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	header = header.Clone()
	header.Set("Content-Type", apiv1.MediaJSON)
	text, err := u.send(method, u.server.URL()+path, string(body), header)
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal([]byte(text), out)
}

func fileQuery(path string) string { return "?path=" + url.QueryEscape(path) }

func (u *user) mcpDoor() door {
	header := http.Header{"Authorization": {"Bearer " + u.key}, "Accept": {apiv1.MediaJSON + ", " + apiv1.MediaEventStream}}
	callWith := func(settings, tool string, arguments object) (string, error) {
		var reply struct {
			Result struct {
				Content []struct{ Text string }
				IsError bool
			}
		}
		call := object{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": object{"name": tool, "arguments": arguments}}
		if err := u.sendJSON(http.MethodPost, "/v1/mcp"+settings, header, call, &reply); err != nil {
			return "", err
		} else if len(reply.Result.Content) != 1 || reply.Result.IsError {
			return "", &apiv1.Error{Message: fmt.Sprint(tool, ": ", reply.Result.Content)}
		}
		return reply.Result.Content[0].Text, nil
	}
	call := func(tool string, arguments object) (string, error) { return callWith("", tool, arguments) }
	return door{
		name: "mcp", weight: 2, shortReads: true,
		run: func(id, script string) (string, error) {
			text, err := call("run_command", object{"sandbox": id, "command": script})
			if err == nil && !strings.HasPrefix(text, "Exit code 0.") {
				err = fmt.Errorf("the command failed: %s", text)
			}
			_, stdout, _ := strings.Cut(text, "--- stdout ---\n")
			return stdout, err
		},
		write: func(id, path, content string) error {
			return errorOf(call("write_file", object{"sandbox": id, "path": path, "content": content}))
		},
		read: func(id, path string) (string, error) {
			text, err := call("read_file", object{"sandbox": id, "path": path})
			return strings.TrimPrefix(text, "[The file ends here.]"), missingIf(err, noSuchFile)
		},
		create: func(snapshot string) (string, error) {
			if snapshot == "" {
				return idIn(callWith("?network=deny_all", "create_sandbox", object{}))
			}
			return idIn(call("create_sandbox", object{"snapshot": snapshot}))
		},
		fork: func(id string) (string, error) { return idIn(call("fork_sandbox", object{"sandbox": id})) },
		capture: func(id, kind string) (string, error) {
			return idIn(call("snapshot_sandbox", object{"sandbox": id, "files_only": kind == apiv1.KindFilesystem}))
		},
		remove: func(id string) error { return errorOf(call("destroy_sandbox", object{"sandbox": id})) },
		rollBack: func(id, snapshot string) error {
			return errorOf(call("rollback_sandbox", object{"sandbox": id, "snapshot": snapshot}))
		},
		expose: func(id string) (string, error) { return call("expose_port", object{"sandbox": id, "port": guestPort}) },
	}
}

// consoleDoor signs in once, so its session has to outlast every fault.
func (u *user) consoleDoor() door {
	home := u.server.URL() + "/console/"
	resp, err := web.PostForm(home+"sign-in", url.Values{"key": {u.key}})
	require.NoError(u.t, err)
	defer resp.Body.Close()
	var session struct{ Token string }
	require.NoError(u.t, json.NewDecoder(resp.Body).Decode(&session))
	require.Len(u.t, resp.Cookies(), 1)
	cookie := resp.Cookies()[0]
	send := func(method, page, media, body string) (string, error) {
		return u.send(method, home+page, body, http.Header{"Cookie": {cookie.Name + "=" + cookie.Value}, "X-Csrf-Token": {session.Token}, "Content-Type": {media}})
	}
	post := func(page, form string) (string, error) {
		return send(http.MethodPost, page, "application/x-www-form-urlencoded", form)
	}
	press := func(kind, button string) func(string) error {
		return func(id string) error { return errorOf(post(kind+"/"+id+"/"+button, "")) }
	}
	return door{
		name: "console", weight: 2,
		write: func(id, path, content string) error {
			return errorOf(send(http.MethodPut, "sandboxes/"+id+"/files"+fileQuery(path), apiv1.MediaRaw, content))
		},
		read: func(id, path string) (string, error) {
			if err := press("sandboxes", "resume")(id); err != nil { // no page wakes it
				return "", err
			}
			if _, err := send(http.MethodGet, "sandboxes/"+id, "", ""); err != nil {
				return "", err
			}
			content, err := send(http.MethodGet, "sandboxes/"+id+"/download"+fileQuery(path), "", "")
			return content, missingIf(err, noSuchFile)
		},
		create: func(snapshot string) (string, error) {
			if snapshot == "" {
				return idIn(post("new", "network=deny_all"))
			}
			return idIn(post("new", "snapshot="+snapshot))
		},
		fork:    func(id string) (string, error) { return idIn(post("sandboxes/"+id+"/fork", "")) },
		capture: func(id, kind string) (string, error) { return idIn(post("sandboxes/"+id+"/snapshots", "kind="+kind)) },
		remove:  press("sandboxes", "delete"),
		suspend: press("sandboxes", "suspend"),
		resume:  press("sandboxes", "resume"),
		forget:  press("snapshots", "delete"),
	}
}

func (u *user) e2bDoor() door {
	type entrance struct{ SandboxID, EnvdAccessToken string }
	key := http.Header{"X-Api-Key": {u.key}}
	at := func(id string) string { return "/sandboxes/" + strings.TrimPrefix(id, "sbx_") }
	const hours = 6 * 3600
	// A sandbox's token is fetched once, so it has to outlast every fault.
	tokens := map[string]string{}
	inside := func(id, method, path, media, body string) (string, error) {
		if tokens[id] == "" {
			var e entrance
			if err := u.sendJSON(http.MethodPost, at(id)+"/connect", key, object{"timeout": hours}, &e); err != nil {
				return "", err
			}
			tokens[id] = e.EnvdAccessToken
		}
		return u.send(method, u.server.URL()+path, body, http.Header{
			"E2b-Sandbox-Id": {strings.TrimPrefix(id, "sbx_")}, "X-Access-Token": {tokens[id]}, "Content-Type": {media},
		})
	}
	return door{
		name: "e2b", weight: 2,
		run: func(id, script string) (string, error) {
			start, _ := json.Marshal(object{"process": object{"cmd": "sh", "args": []string{"-c", script}}, "stdin": false})
			frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))), start...)
			stream, err := inside(id, http.MethodPost, "/process.Process/Start", "application/connect+json", string(frame))
			if err != nil {
				return "", err
			}
			return outputOfFrames([]byte(stream))
		},
		write: func(id, path, content string) error {
			return errorOf(inside(id, http.MethodPost, "/files"+fileQuery(path), apiv1.MediaRaw, content))
		},
		read: func(id, path string) (string, error) {
			content, err := inside(id, http.MethodGet, "/files"+fileQuery(path), "", "")
			return content, missingIf(err, noSuchFile)
		},
		create: func(snapshot string) (string, error) {
			req := object{"templateID": snapshot}
			if snapshot == "" {
				req = object{"allow_internet_access": false, "timeout": hours, "autoResume": object{"enabled": true}}
			}
			var e entrance
			err := u.sendJSON(http.MethodPost, "/sandboxes", key, req, &e)
			return "sbx_" + e.SandboxID, err
		},
		fork: func(id string) (string, error) {
			var copies [1]struct{ Sandbox entrance }
			err := u.sendJSON(http.MethodPost, at(id)+"/fork", key, object{}, &copies)
			if err == nil && copies[0].Sandbox.SandboxID == "" {
				err = &apiv1.Error{Message: "the copy came with an error"}
			}
			return "sbx_" + copies[0].Sandbox.SandboxID, err
		},
		capture: func(id, kind string) (string, error) {
			var s struct{ SnapshotID string }
			err := u.sendJSON(http.MethodPost, at(id)+"/snapshots", key, object{"memory": kind == apiv1.KindRuntime}, &s)
			return s.SnapshotID, err
		},
		remove: func(id string) error { return u.sendJSON(http.MethodDelete, at(id), key, object{}, nil) },
		suspend: func(id string) error {
			err := u.sendJSON(http.MethodPost, at(id)+"/pause", key, object{}, nil)
			if err != nil && strings.Contains(err.Error(), "is suspended") { // a conflict, in this protocol
				return nil
			}
			return err
		},
		resume: func(id string) error {
			return u.sendJSON(http.MethodPost, at(id)+"/connect", key, object{"timeout": hours}, nil)
		},
		forget: func(snapshot string) error {
			return u.sendJSON(http.MethodDelete, "/templates/"+snapshot, key, object{}, nil)
		},
	}
}

// outputOfFrames is output for the Connect stream of a process.
func outputOfFrames(stream []byte) (stdout string, _ error) {
	for rest := stream; len(rest) > 5; {
		var message struct {
			Event struct {
				Data struct{ Stdout []byte }
				End  *struct {
					ExitCode int
					Exited   bool
				}
			}
		}
		end := min(5+int(binary.BigEndian.Uint32(rest[1:])), len(rest))
		if err := json.Unmarshal(rest[5:end], &message); err != nil {
			return "", err
		}
		stdout, rest = stdout+string(message.Event.Data.Stdout), rest[end:]
		if end := message.Event.End; end != nil && end.Exited && end.ExitCode == 0 {
			return stdout, nil
		}
	}
	return "", fmt.Errorf("the command failed: %q", stream)
}
