package cli

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func imageCommand() *cobra.Command {
	return parent("image", "Manage the images that sandboxes start from", append([]*cobra.Command{
		listing(&cobra.Command{Use: "ls", Short: "List images"}, imageTable,
			func(s *session, _ []string) iter.Seq2[apiv1.Image, error] { return s.api.Images(s.ctx) }),
		imagePullCommand(),
		imageLoadCommand(),
		inspecting(&cobra.Command{Use: "inspect IMAGE...", Short: "Print images as JSON", ValidArgsFunction: completeImage},
			func(s *session, ref string) (*apiv1.Image, error) { return s.api.Image(s.ctx, ref) }),
		removing(&cobra.Command{Use: "rm IMAGE...", Short: "Delete images", ValidArgsFunction: completeImage},
			func(s *session, ref string) error { return s.api.DeleteImage(s.ctx, ref) }),
	}, hostImageCommands()...)...)
}

var imageTable = table[apiv1.Image]{
	header: []string{"ID", "NAME", "BYTES", "CREATED"},
	row: func(image apiv1.Image) []string {
		return []string{image.ID, image.Name, byteSize(image.SizeBytes), relative(&image.CreatedAt, blank)}
	},
}

func imagePullCommand() *cobra.Command {
	var req apiv1.PullImage
	cmd := &cobra.Command{
		Use:   "pull REFERENCE",
		Short: "Have the server fetch an image from a registry",
		Long: `Have the server fetch an image from a registry.

Without --username, it is sent the credentials that "docker login" saved for that
registry, if there are any. The server uses them once and does not store them.`,
		Example: `  amberbox image pull python:3.13
  echo "$TOKEN" | amberbox image pull registry.example.com/app:1 --name app --username me --password-stdin`,
		Args: takes(1, 1),
	}
	cmd.Flags().StringVar(&req.Name, "name", "", "store it under this `name` (default: the reference)")
	cmd.Flags().StringVarP(&req.Username, "username", "u", "", "the registry's `user`")
	cmd.Flags().Bool("password-stdin", false, "read the registry's password from stdin")
	anonymous := cmd.Flags().Bool("anonymous", false, "send no credentials")
	cmd.MarkFlagsRequiredTogether("username", "password-stdin")
	cmd.MarkFlagsMutuallyExclusive("username", "anonymous")
	return online(cmd, func(s *session, args []string) (err error) {
		req.Reference = args[0]
		if req.Username != "" {
			if req.Password, err = s.readSecret("registry's password"); err != nil {
				return err
			}
		} else if !*anonymous {
			req.Username, req.Password = s.dockerCredentials(req.Reference)
		}
		image, err := s.pull(req)
		if err != nil {
			return err
		}
		return s.result(image, image.ID)
	})
}

// dockerCredentials returns what docker has saved for a reference's registry, if anything.
func (s *session) dockerCredentials(reference string) (username, password string) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return "", "" // The server says how to write it.
	}
	var saved *authn.AuthConfig
	authenticator, err := authn.Resolve(s.ctx, authn.DefaultKeychain, ref.Context())
	if err == nil {
		saved, err = authn.Authorization(s.ctx, authenticator)
	}
	if err != nil {
		s.notef("Docker's credentials for %s cannot be read, so the pull goes without them.", ref.Context().RegistryStr())
		return "", ""
	}
	return saved.Username, saved.Password
}

func (s *session) pull(req apiv1.PullImage) (*apiv1.Image, error) {
	var bar *progress
	defer func() { bar.close() }()
	return s.api.PullImage(s.ctx, req, func(p apiv1.Progress) {
		if bar == nil {
			bar = s.newProgress("Pulling", p.TotalBytes)
		}
		bar.set(p.DoneBytes)
	})
}

// ensureImage pulls an image that the server lacks. A create would too, but
// with no progress to show. No credentials are sent unasked.
func (s *session) ensureImage(ref string) error {
	if ref == "" || ref == apiv1.BaseImage || !isTerminal(s.stderr) {
		return nil
	}
	if _, err := s.api.Image(s.ctx, ref); !client.IsType(err, apiv1.ErrNotFound) {
		return err
	}
	s.notef("The server has no image %s, and pulls it.", ref)
	_, err := s.pull(apiv1.PullImage{Reference: ref})
	return err
}

func imageLoadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "load --name NAME [PATH]",
		Short: "Upload an image from a docker or OCI archive, or an OCI layout folder",
		Example: `  docker save app:1 | amberbox image load --name app
  amberbox image load --name app app.tar.gz`,
		Args: takes(0, 1), ValidArgsFunction: completeFile,
	}
	imageName := cmd.Flags().String("name", "", "store it under this `name` (required)")
	cobra.CheckErr(cmd.MarkFlagRequired("name"))
	return online(cmd, func(s *session, args []string) error {
		archive, size, err := s.openArchive(append(args, "-")[0])
		if err != nil {
			return err
		}
		defer archive.Close()
		bar := s.newProgress("Loading", size)
		image, err := s.api.LoadImage(s.ctx, *imageName, bar.reader(archive))
		bar.close()
		if err != nil {
			return err
		}
		return s.result(image, image.ID)
	})
}

// openArchive opens an image's archive: a file, stdin for "-", or a tar of a layout folder.
func (s *session) openArchive(path string) (archive io.ReadCloser, size int64, err error) {
	if path == "-" {
		if isTerminal(s.stdin) {
			return nil, 0, errors.New("name an archive or a folder, or pipe an archive to stdin")
		}
		return io.NopCloser(s.stdin), unknownSize, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.IsDir() {
		archive, err = os.Open(path)
		return archive, info.Size(), err
	}
	if _, err := os.Stat(path + "/index.json"); err != nil {
		return nil, 0, fmt.Errorf("%s is not an OCI layout folder: %w", path, err)
	}
	return packed(path), unknownSize, nil
}
