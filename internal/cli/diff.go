package cli

import (
	"bufio"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/ids"
)

var changeMarks = map[string]string{apiv1.ChangeAdded: "A", apiv1.ChangeChanged: "C", apiv1.ChangeRemoved: "D", apiv1.ChangeSkipped: "?"}

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [OLD] NEW",
		Short: "List the paths that a sandbox or snapshot has changed",
		Long: `List the paths that a sandbox or snapshot has added (A), changed (C) or deleted (D).

Both are sandboxes or snapshots of one image, and OLD may be the word "image".
Without OLD, a sandbox is compared with its last snapshot and a snapshot with its
parent, or with the image if there is none. No sandbox is woken. A path marked ?
is too deep or too large to compare.`,
		Example: `  amberbox diff dev
  amberbox diff ready dev
  amberbox diff image ready`,
		Args: takes(1, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			sandboxes, _ := completeSandbox(cmd, args, typed)
			snapshots, directive := completeSnapshot(cmd, args, typed)
			return append(sandboxes, snapshots...), directive
		},
	}
	return online(cmd, func(s *session, args []string) error {
		var against string
		id, err := s.sandboxOrSnapshot(args[len(args)-1])
		if err == nil && len(args) == 2 {
			if against = args[0]; against != apiv1.AgainstImage {
				against, err = s.sandboxOrSnapshot(against)
			}
		}
		if err != nil {
			return err
		}
		diff := s.api.DiffSnapshot
		if strings.HasPrefix(id, sandboxPrefix) {
			diff = s.api.DiffSandbox
		}
		if s.json {
			changes, err := client.Collect(diff(s.ctx, id, against))
			if err != nil {
				return err
			}
			return s.printJSON(changes)
		}
		out := bufio.NewWriter(s.stdout)
		defer out.Flush()
		for change, err := range diff(s.ctx, id, against) {
			if err == nil {
				_, err = fmt.Fprintln(out, changeMarks[change.Change], changedPath(change))
			}
			if err != nil {
				return err
			}
		}
		return out.Flush()
	})
}

// changedPath ends a folder with a slash, and quotes a path that cannot be printed as it is.
func changedPath(c apiv1.Change) string {
	path := c.ExactPath()
	if c.Type == apiv1.TypeDirectory && path != "/" {
		path += "/"
	}
	if !utf8.ValidString(path) || printable(path) != path {
		return strconv.Quote(path)
	}
	return path
}

// sandboxOrSnapshot returns the id of the one that ref names.
func (s *session) sandboxOrSnapshot(ref string) (string, error) {
	if ids.Has("sbx", ref) || ids.Has("snp", ref) {
		return ref, nil
	}
	snapshot, err := s.api.Snapshot(s.ctx, ref)
	if err != nil && !client.IsType(err, apiv1.ErrNotFound) {
		return "", err
	}
	box, boxErr := s.sandbox(ref)
	switch {
	case snapshot == nil && boxErr != nil:
		return "", fmt.Errorf("no snapshot has the name %q, and %w", ref, boxErr)
	case snapshot == nil:
		return box.ID, nil
	case boxErr != nil || orBlank(box.Name) != ref:
		return snapshot.ID, nil
	case snapshot.Status == apiv1.SnapshotDeleted:
		return box.ID, nil
	}
	return "", fmt.Errorf("%q is the name of a sandbox and of a snapshot; write %s or %s", ref, box.ID, snapshot.ID)
}
