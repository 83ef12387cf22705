package cli

import (
	"errors"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
)

func snapshotCommand() *cobra.Command {
	return parent("snapshot", "Capture sandboxes, and manage snapshots",
		snapshotCreateCommand(),
		snapshotListCommand(),
		snapshotTreeCommand(),
		inspecting(&cobra.Command{Use: "inspect SNAPSHOT...", Short: "Print snapshots as JSON", ValidArgsFunction: completeSnapshot},
			func(s *session, ref string) (*apiv1.Snapshot, error) { return s.api.Snapshot(s.ctx, ref) }),
		snapshotUpdateCommand(),
		snapshotExportCommand(),
		snapshotImportCommand(),
		removing(&cobra.Command{Use: "rm SNAPSHOT...", Short: "Delete snapshots; a name means its newest one", ValidArgsFunction: completeSnapshot},
			func(s *session, ref string) error {
				_, err := s.api.DeleteSnapshot(s.ctx, ref)
				return err
			}),
	)
}

// expiryFlag stores a time given as a duration from now, as RFC 3339, or as "never".
type expiryFlag struct{ *apiv1.Expiry }

const expiryUsage = "`when` it expires: a duration such as 7d, an RFC 3339 time, or never"

func (f expiryFlag) Set(text string) error {
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		*f.Expiry = apiv1.ExpiresAt(at)
		return nil
	}
	d, err := parseDuration(text)
	switch {
	case err != nil:
		return errors.New("write a duration such as 7d, a time such as 2030-01-31T12:00:00Z, or never")
	case d == 0:
		*f.Expiry = apiv1.Never()
	default:
		*f.Expiry = apiv1.ExpiresAt(time.Now().Add(d))
	}
	return nil
}

func (f expiryFlag) String() string {
	if f.Expiry == nil || !f.Expiry.Set {
		return ""
	}
	return timestamp(f.At)
}

func (expiryFlag) Type() string { return "expiry" }

func snapshotCreateCommand() *cobra.Command {
	var req apiv1.CreateSnapshot
	cmd := &cobra.Command{
		Use:   "create SANDBOX",
		Short: "Capture a sandbox and print the snapshot's id",
		Long: `Capture a sandbox and print the snapshot's id.

A filesystem snapshot holds the disk. A runtime snapshot adds memory and
processes. Restore either with "amberbox create --from SNAPSHOT".`,
		Example: `  amberbox snapshot create dev --name ready --expires never
  amberbox snapshot create dev --kind runtime`,
		Args: takes(1, 1), ValidArgsFunction: firstArg(completeSandbox),
	}
	cmd.Flags().StringVar(&req.Name, "name", "", "the snapshot's `name`")
	completedFlag(cmd, &req.Kind, "kind", "the `kind`: filesystem (the default) or runtime", oneOf(apiv1.KindFilesystem, apiv1.KindRuntime))
	cmd.Flags().Var(expiryFlag{&req.ExpiresAt}, "expires", expiryUsage+" (default: the plan's)")
	return online(cmd, func(s *session, args []string) error {
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		snapshot, err := s.api.CreateSnapshot(s.ctx, box.ID, req)
		if err != nil {
			return err
		}
		return s.result(snapshot, snapshot.ID)
	})
}

var snapshotTable = table[apiv1.Snapshot]{
	header: []string{"ID", "NAME", "KIND", "STATUS", "BYTES", "SANDBOX", "CREATED", "EXPIRES"},
	row: func(p apiv1.Snapshot) []string {
		return []string{p.ID, orBlank(p.Name), p.Kind, p.Status, byteSize(p.SizeBytes), p.SandboxID, relative(&p.CreatedAt, blank), relative(p.ExpiresAt, "never")}
	},
}

func snapshotListCommand() *cobra.Command {
	var filter apiv1.SnapshotFilter
	cmd := &cobra.Command{Use: "ls [SANDBOX]", Short: "List snapshots, or those of one sandbox", Args: takes(0, 1), ValidArgsFunction: firstArg(completeSandbox)}
	all := cmd.Flags().BoolP("all", "a", false, "include deleted and expired ones, and the cached steps of builds")
	cmd.Flags().StringVar(&filter.Name, "name", "", "only those with this `name`")
	completedFlag(cmd, &filter.GroupID, "group", "only those in this `group`", completeGroup)
	return listing(cmd, snapshotTable, func(s *session, args []string) iter.Seq2[apiv1.Snapshot, error] {
		filter.Status = []string{apiv1.SnapshotPending, apiv1.SnapshotAvailable, apiv1.SnapshotFailed}
		if *all {
			filter.Status = append(filter.Status, apiv1.SnapshotDeleted)
		}
		if len(args) > 0 {
			box, err := s.sandbox(args[0])
			if err != nil {
				return failedList[apiv1.Snapshot](err)
			}
			filter.SandboxID = box.ID
		}
		if *all {
			return s.api.Snapshots(s.ctx, filter)
		}
		return withoutSteps(s.api.Snapshots(s.ctx, filter))
	})
}

func snapshotUpdateCommand() *cobra.Command {
	var req apiv1.UpdateSnapshot
	cmd := &cobra.Command{Use: "update SNAPSHOT", Short: "Rename a snapshot or change its expiry", Args: takes(1, 1), ValidArgsFunction: firstArg(completeSnapshot)}
	name := cmd.Flags().String("name", "", "the new `name`")
	cmd.Flags().Var(expiryFlag{&req.ExpiresAt}, "expires", expiryUsage)
	return online(cmd, func(s *session, args []string) error {
		if err := s.needChange(); err != nil {
			return err
		}
		req.Name = given(s.flags, "name", *name)
		snapshot, err := s.api.UpdateSnapshot(s.ctx, args[0], req)
		if err != nil {
			return err
		}
		return s.result(snapshot, snapshot.ID)
	})
}
