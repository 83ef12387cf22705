package template

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	// defaultPath is the PATH of an image that has none.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxWord bounds what variables may expand to. Linux passes no longer string to a program.
	maxWord = 128 << 10
)

// variables are values by name, for package shell.
type variables map[string]string

func (v variables) Get(name string) (string, bool) {
	value, ok := v[name]
	return value, ok
}

func (v variables) Keys() []string { return slices.Sorted(maps.Keys(v)) }

// layered returns the variables of all layers, of which later ones win.
func layered(layers ...map[string]string) variables {
	all := variables{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

// A scope is what the instructions so far have set. Its maps are replaced,
// never changed, so a step may keep them.
type scope struct {
	escape   rune
	image    apiv1.Defaults
	defaults apiv1.Defaults // from ENV, WORKDIR and USER, and those of a parent template
	args     variables      // from ARG
	globals  variables      // from ARG before FROM
	given    variables      // from the request
	declared map[string]bool
}

// begin reads a Dockerfile up to its FROM, and returns the name that it gives.
func begin(d *Dockerfile, given map[string]string) (s *scope, from string, err error) {
	s = &scope{escape: d.escape, given: given, declared: map[string]bool{}}
	for _, l := range d.globals {
		if err := s.declare(l.instruction.(*instructions.ArgCommand)); err != nil {
			return nil, "", l.blame(err)
		}
	}
	from, err = s.expand(d.from.instruction.(*instructions.Stage).BaseName)
	switch {
	case err != nil:
	case from == "":
		err = errors.New("FROM names nothing; give its ARG a value")
	case from == "scratch":
		err = errors.New("FROM scratch is not supported; start from an image, such as base")
	}
	s.globals, s.args = s.args, nil
	return s, from, d.from.blame(err)
}

func (s *scope) cwd() string { return cmp.Or(s.defaults.Cwd, s.image.Cwd, "/") }

// abs returns a path in the sandbox, which may start at the working folder.
func (s *scope) abs(p string) string {
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join("/", s.cwd(), p)
}

// expand replaces the variables in a word, and removes its quotes.
func (s *scope) expand(word string) (string, error) {
	return s.expandWith(shell.NewLex(s.escape), word)
}

// expandText is expand for a heredoc, whose quotes stay.
func (s *scope) expandText(text string) (string, error) {
	lex := shell.NewLex('\\')
	lex.SkipProcessQuotes = true
	return s.expandWith(lex, text)
}

func (s *scope) expandWith(lex *shell.Lex, word string) (string, error) {
	expanded, _, err := lex.ProcessWord(word, layered(variables{"PATH": defaultPath}, s.image.Env, s.args, s.defaults.Env))
	if len(expanded) > len(word)+maxWord {
		return "", errors.New("its variables expand to over 128 KiB")
	}
	return expanded, err
}

func (s *scope) declare(c *instructions.ArgCommand) error {
	for _, arg := range c.Args {
		s.declared[arg.Key] = true
		value, ok := s.given[arg.Key]
		switch {
		case ok:
		case arg.Value != nil:
			var err error
			if value, err = s.expand(*arg.Value); err != nil {
				return err
			}
		default:
			if value, ok = s.globals[arg.Key]; !ok {
				continue
			}
		}
		s.args = layered(s.args, variables{arg.Key: value})
	}
	return nil
}

// setEnv expands all of one ENV's values before it sets any.
func (s *scope) setEnv(c *instructions.EnvCommand) error {
	env := layered(s.defaults.Env)
	for _, pair := range c.Env {
		name, nameErr := s.expand(pair.Key)
		value, err := s.expand(pair.Value)
		if err := cmp.Or(nameErr, err); err != nil {
			return err
		}
		env[name] = value
	}
	s.defaults.Env = env
	return nil
}

// expandNamed is expand for a word that must not be empty.
func (s *scope) expandNamed(word string) (string, error) {
	expanded, err := s.expand(word)
	if err == nil && expanded == "" {
		err = errors.New(word + " is empty; give the variable a value")
	}
	return expanded, err
}

// unused returns the given arguments that no ARG has declared.
func (s *scope) unused() []string {
	return slices.DeleteFunc(s.given.Keys(), func(name string) bool { return s.declared[name] })
}
