package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// release is set by "make dist".
var release string

// version is the release, or else the module version that Go derived from the commit.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	return offline(&cobra.Command{Use: "version", Short: "Print the version", Args: takes(0, 0)}, func(s *session, _ []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		return s.result(map[string]string{"version": version(), "go": runtime.Version(), "platform": platform},
			fmt.Sprintf("amberbox %s (%s, %s)", version(), runtime.Version(), platform))
	})
}
