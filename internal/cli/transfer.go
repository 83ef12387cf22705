package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tree"
)

func snapshotExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export SNAPSHOT",
		Short: "Download a snapshot, with its image and settings, as one archive",
		Long: `Download a snapshot, with its image and settings, as one archive.

It holds neither the sandbox's stored env nor any secret, but that of a runtime
snapshot holds whatever its processes had in memory.`,
		Example: `  amberbox snapshot export ready -o ready.amber
  amberbox snapshot export ready | ssh other.example.com amberbox snapshot import --name ready`,
		Args: takes(1, 1), ValidArgsFunction: firstArg(completeSnapshot),
	}
	file := cmd.Flags().StringP("output", "o", "-", "write to this `file`, which appears only once it is whole")
	return online(cmd, func(s *session, args []string) error {
		if *file == "-" && isTerminal(s.stdout) {
			return errors.New("name a file with --output, or redirect stdout")
		}
		download := func(w io.Writer) error {
			archive, err := s.api.ExportSnapshot(s.ctx, args[0])
			if err != nil {
				return err
			}
			defer archive.Close()
			bar := s.newProgress("Exporting", unknownSize)
			defer bar.close()
			_, err = io.Copy(w, bar.reader(archive))
			return err
		}
		if *file == "-" {
			return download(s.stdout)
		}
		if info, err := os.Stat(*file); err == nil && !info.Mode().IsRegular() {
			return errors.New(*file + " is not a regular file; redirect stdout to write to it")
		}
		dir, err := os.OpenRoot(filepath.Dir(*file))
		if err != nil {
			return err
		}
		defer dir.Close()
		return tree.WriteFile(dir, filepath.Base(*file), tree.Attrs{Mode: 0o600}, func(f *os.File) error { return download(f) })
	})
}

func snapshotImportCommand() *cobra.Command {
	var req apiv1.ImportSnapshot
	cmd := &cobra.Command{
		Use:     "import [FILE]",
		Short:   "Upload an exported snapshot and print its id",
		Example: `  amberbox snapshot import ready.amber --name ready`,
		Args:    takes(0, 1), ValidArgsFunction: completeFile,
	}
	cmd.Flags().StringVar(&req.Name, "name", "", "the snapshot's `name`")
	completedFlag(cmd, &req.GroupID, "group", "the `group` to put it in", completeGroup)
	cmd.Flags().StringVar(&req.Size, "size", "", "the `size` of its sandboxes (default: the archive's)")
	diskOnly := cmd.Flags().Bool("no-processes", false, "take only the disk of a runtime snapshot")
	return online(cmd, func(s *session, args []string) error {
		if *diskOnly {
			req.Processes = "false"
		}
		file := append(args, "-")[0]
		if info, err := os.Stat(file); err == nil && info.IsDir() {
			return errors.New(file + " is a folder; name a file that 'amberbox snapshot export' wrote")
		}
		archive, size, err := s.openArchive(file)
		if err != nil {
			return err
		}
		defer archive.Close()
		bar := s.newProgress("Importing", size)
		snapshot, err := s.api.ImportSnapshot(s.ctx, bar.reader(archive), req)
		bar.close()
		if err != nil {
			return err
		}
		return s.result(snapshot, snapshot.ID)
	})
}
