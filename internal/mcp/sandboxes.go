package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const maxListed = 50

func addSandboxTools(server *sdk.Server) {
	add(server, "create_sandbox", adds,
		"Start a new Linux sandbox, or one from a snapshot. Returns its id and which hosts it can reach.", (*Scope).create)
	add(server, "list_sandboxes", reads,
		"List the sandboxes that you can use, newest first, with their ids, statuses and names.", (*Scope).list)
	addOn(server, "snapshot_sandbox", adds,
		"Save a sandbox's files and running processes, for rollback_sandbox or create_sandbox. The sandbox runs on.", (*Scope).snapshot)
	addOn(server, "rollback_sandbox", destroys,
		"Return a sandbox to one of its snapshots. All that it did since is lost; its id and port URLs stay.", (*Scope).rollback)
	addOn(server, "fork_sandbox", adds,
		"Start independent copies of a sandbox, with its files and running processes. Returns their ids.", (*Scope).fork)
	addOn(server, "expose_port", opens,
		"Get a URL for a web server in a sandbox, to give to the user. Anyone who has the URL can use it. Start the server with run_command in the background.", (*Scope).expose)
	addOn(server, "destroy_sandbox", destroys,
		"End a sandbox and delete its files. Its snapshots stay.", (*Scope).destroy)
}

type createArgs struct {
	Name     string `json:"name,omitempty" jsonschema:"A name by which people can tell it from others."`
	Snapshot string `json:"snapshot,omitempty" jsonschema:"The id or name of a snapshot to start from."`
}

func (s *Scope) create(ctx context.Context, in createArgs) (string, error) {
	req, err := s.request(ctx, in.Snapshot)
	if err != nil {
		return "", err
	}
	req.Name = cmp.Or(in.Name, req.Name)
	box, err := s.API.CreateSandbox(ctx, req)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("Created sandbox %s from the image %s.\n%s", box.ID, box.Image, describeNetwork(box.Settings)), nil
}

type listArgs struct {
	Name string `json:"name,omitempty" jsonschema:"Lists only those with this name."`
}

func (s *Scope) list(ctx context.Context, in listArgs) (string, error) {
	var lines []string
	for box, err := range s.API.Sandboxes(ctx, apiv1.SandboxFilter{GroupID: s.Group.ID, Name: in.Name}) {
		if err != nil {
			return "", err
		}
		if !s.covers(box.Settings) {
			continue
		}
		if len(lines) == maxListed {
			lines = append(lines, "[Older sandboxes were cut. Give a name to find one.]")
			break
		}
		line := box.ID + " " + string(box.Status)
		if box.Name != nil {
			line += " " + *box.Name
		}
		lines = append(lines, line)
	}
	return cmp.Or(strings.Join(lines, "\n"), "There are none."), nil
}

type snapshotArgs struct {
	Target
	Name      string `json:"name,omitempty" jsonschema:"A name to use in place of its id. A name means its newest snapshot."`
	FilesOnly bool   `json:"files_only,omitempty" jsonschema:"Leaves out processes and memory, which is faster and smaller."`
}

func (s *Scope) snapshot(ctx context.Context, in snapshotArgs) (string, error) {
	req := apiv1.CreateSnapshot{Name: in.Name, Kind: apiv1.KindRuntime}
	if in.FilesOnly {
		req.Kind = apiv1.KindFilesystem
	}
	snapshot, err := s.API.CreateSnapshot(ctx, in.Sandbox, req)
	if err != nil {
		return "", err
	}
	return "Saved snapshot " + snapshot.ID + ".", nil
}

type rollbackArgs struct {
	Target
	Snapshot string `json:"snapshot" jsonschema:"The id or name of a snapshot of this sandbox, or of one that it came from."`
}

// rollback names no policy, so the sandbox keeps its own.
func (s *Scope) rollback(ctx context.Context, in rollbackArgs) (string, error) {
	_, err := s.API.Rollback(ctx, in.Sandbox, apiv1.Rollback{SnapshotID: in.Snapshot})
	if client.IsType(err, apiv1.ErrConflict) {
		err = fmt.Errorf("%w. With these tools, give the snapshot to create_sandbox", err)
	}
	return "Rolled back.", err
}

type forkArgs struct {
	Target
	Count int `json:"count,omitempty" jsonschema:"How many copies, from 1 (the default) to 100."`
}

func (s *Scope) fork(ctx context.Context, in forkArgs) (string, error) {
	copies, err := s.API.Fork(ctx, in.Sandbox, apiv1.Fork{Count: in.Count, Overrides: apiv1.Overrides{Metadata: s.Template.Metadata}})
	lines := []string{"Started:"}
	for _, box := range copies {
		lines = append(lines, box.ID)
	}
	return strings.Join(lines, "\n"), err
}

type exposeArgs struct {
	Target
	Port int `json:"port" jsonschema:"The TCP port on which the server listens; localhost will do."`
}

func (s *Scope) expose(ctx context.Context, in exposeArgs) (string, error) {
	port, err := s.API.ExposePort(ctx, in.Sandbox, in.Port)
	if err != nil {
		return "", err
	}
	return *cmp.Or(port.URL, new("")), nil
}

func (s *Scope) destroy(ctx context.Context, in Target) (string, error) {
	_, err := s.API.DeleteSandbox(ctx, in.Sandbox)
	return "Destroyed.", err
}
