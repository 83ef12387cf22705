package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// envFlags are --env and --env-file.
type envFlags struct{ pairs, files []string }

func (f *envFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.pairs, "env", "e", nil, "set `KEY=VALUE`, or pass KEY from your environment (repeatable)")
	cmd.Flags().StringArrayVar(&f.files, "env-file", nil, "read variables from a `file` (repeatable)")
	cobra.CheckErr(cmd.MarkFlagFilename("env-file"))
}

// read returns the variables. A later file wins over an earlier one, and --env over all files.
func (f *envFlags) read(s *session) (map[string]string, error) {
	env := map[string]string{}
	for _, path := range f.files {
		text, err := s.readTextFile(path)
		if err != nil {
			return nil, fmt.Errorf("env file %s: %w", path, err)
		}
		values, err := parseEnvFile(text, os.LookupEnv)
		if err != nil {
			return nil, fmt.Errorf("env file %s, %w", path, err)
		}
		maps.Copy(env, values)
	}
	for _, pair := range f.pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !envName.MatchString(key) {
			return nil, errors.New("--env takes KEY=VALUE or KEY, with a key of letters, digits and underscores")
		}
		if !ok {
			if value, ok = os.LookupEnv(key); !ok {
				return nil, fmt.Errorf("--env %s: your environment has no such variable; export it, or write KEY=VALUE", key)
			}
		}
		if !utf8.ValidString(value) {
			return nil, fmt.Errorf("--env %s: the value is not UTF-8 text", key)
		}
		env[key] = value
	}
	return env, nil
}
