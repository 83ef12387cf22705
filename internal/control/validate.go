package control

import (
	"strings"
	"unicode"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
)

const (
	maxMetadataPairs = 64
	maxMetadataKey   = 128
	maxMetadataValue = 4096

	maxEnvVariables = 2000
	maxEnvVariable  = 128<<10 - 1 // Linux passes no longer string to a program
	maxEnvBytes     = 512 << 10
)

// checkName refuses a name that would be taken for an id with that prefix.
func checkName(prefix, name string) error {
	if strings.ContainsFunc(name, unicode.IsControl) || name != strings.TrimSpace(name) {
		return fault.Invalid("the name %q has a control character, or a space at one end; remove it", name)
	}
	if ids.Has(prefix, name) {
		return fault.Invalid("the name %q has the form of an id; choose another", name)
	}
	return nil
}

func checkMetadata(metadata map[string]string) error {
	if len(metadata) > maxMetadataPairs {
		return fault.Invalid("metadata has %d keys; the most is %d", len(metadata), maxMetadataPairs)
	}
	for key, value := range metadata {
		if key == "" || len(key) > maxMetadataKey || strings.Contains(key, "=") {
			return fault.Invalid("the metadata key %.140q must have 1 to %d bytes and no =", key, maxMetadataKey)
		}
		if len(value) > maxMetadataValue {
			return fault.Invalid("the metadata value of %q has %d bytes; the most is %d", key, len(value), maxMetadataValue)
		}
	}
	return nil
}

func checkDefaults(d *apiv1.Defaults) error {
	switch {
	case d == nil:
		return nil
	case d.Cwd != "" && !strings.HasPrefix(d.Cwd, "/"):
		return fault.Invalid("defaults.cwd is %.100q; give an absolute path", d.Cwd)
	case strings.ContainsRune(d.User+d.Cwd, 0):
		return fault.Invalid("defaults.user or defaults.cwd contains a NUL byte")
	}
	return checkEnv(d.Env)
}

// checkEnv refuses variables that no process could be given. Its errors hold no value.
func checkEnv(env map[string]string) error {
	if len(env) > maxEnvVariables {
		return fault.Invalid("env has %d variables; the most is %d", len(env), maxEnvVariables)
	}
	total := 0
	for key, value := range env {
		size := len(key) + len("=") + len(value)
		switch name, _, hasValue := strings.Cut(key, "="); {
		case hasValue:
			return fault.Invalid(`the env name that starts with %.100q contains =; write {"NAME": "value"}`, name)
		case key == "" || strings.ContainsRune(key, 0):
			return fault.Invalid("an env name is empty or contains a NUL byte")
		case strings.ContainsRune(value, 0):
			return fault.Invalid("the value of env %.100q contains a NUL byte; encode it", key)
		case size > maxEnvVariable:
			return fault.Invalid("env %.100q has %d bytes; the most is %d, so upload it as a file", key, size, maxEnvVariable)
		}
		total += size
	}
	if total > maxEnvBytes {
		return fault.Invalid("env has %d bytes in all; the most is %d", total, maxEnvBytes)
	}
	return nil
}
