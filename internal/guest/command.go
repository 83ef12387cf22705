package guest

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/internal/wire"
)

// A program is a command, resolved for the user who runs it.
type program struct {
	user account
	// path is empty if there is no such program.
	path string
	argv []string
	env  []string
	dir  string
	// terminal is set if its stdin is to be its controlling terminal.
	terminal bool
	// halted is set if it is to be loaded, and killed before its first instruction.
	halted bool
}

func resolveCommand(cmd *wire.Command, userSpec string, baseEnv []string) (*program, error) {
	if cmd == nil || cmd.Script == "" && len(cmd.Argv) == 0 && cmd.Terminal == nil {
		return nil, invalid("give either command or argv")
	}
	user, err := lookupAccount(userSpec)
	if err != nil {
		return nil, err
	}
	p := &program{user: user, argv: cmd.Argv, terminal: cmd.Terminal != nil}
	if p.dir, err = workingDir(cmd, user); err != nil {
		return nil, err
	}
	p.env = mergeEnv(baseEnv, []string{"HOME=" + user.home, "USER=" + user.name}, cmd.Env)
	if p.terminal {
		p.env = mergeEnv([]string{"TERM=" + defaultTerm}, p.env)
	}
	if cmd.Script == "" && len(cmd.Argv) == 0 {
		p.useLoginShell()
		return p, nil
	}
	search := getenv(p.env, "PATH")
	if cmd.Script == "" {
		p.path = p.find(p.argv[0], search)
		return p, nil
	}
	// The shell is found whatever the command's own PATH is.
	for _, shell := range []string{"bash", "sh"} {
		p.argv = []string{shell, "-c", "--", cmd.Script}
		if p.path = p.find(shell, "/bin:"+defaultPath+":"+search); p.path != "" {
			break
		}
	}
	return p, nil
}

// workingDir returns the folder that was asked for, or else the first default
// that the user can enter.
func workingDir(cmd *wire.Command, user account) (string, error) {
	if cmd.Cwd != "" {
		dir := user.abs(cmd.Cwd)
		return dir, user.checkEnter(dir)
	}
	for _, dir := range []string{cmd.WorkDir, user.home} {
		if dir != "" && user.checkEnter(dir) == nil {
			return dir, nil
		}
	}
	return "/", nil
}

// find looks a program up as a shell would: the first one that the user may
// run, or else the first one at all, so that running it says why it failed.
func (p *program) find(name, search string) (path string) {
	if strings.Contains(name, "/") {
		return name
	}
	for _, dir := range filepath.SplitList(search) {
		candidate := filepath.Join(absFrom(p.dir, dir), name)
		if info, err := os.Stat(candidate); err == nil && !info.IsDir() {
			if p.user.mayExecute(info) {
				return candidate
			}
			path = cmp.Or(path, candidate)
		}
	}
	return path
}

// mergeEnv joins lists of NAME=value, keeping the last value of each name.
func mergeEnv(lists ...[]string) []string {
	var env []string
	seen := map[string]bool{}
	for _, pair := range slices.Backward(slices.Concat(lists...)) {
		if name, _, _ := strings.Cut(pair, "="); !seen[name] {
			seen[name] = true
			env = append(env, pair)
		}
	}
	slices.Reverse(env)
	return env
}

func getenv(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
