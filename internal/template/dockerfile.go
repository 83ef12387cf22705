package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/amberbox/amberbox/internal/text"
)

// maxInstructions bounds a Dockerfile, each of whose steps may keep a snapshot.
const maxInstructions = 1000

var errNotUTF8 = errors.New("the text is not UTF-8; save the file as UTF-8")

// supported gives the flags of each instruction that a build knows.
var supported = map[string][]string{
	"FROM": nil, "RUN": nil, "COPY": {"--chown", "--chmod"}, "ENV": nil, "WORKDIR": nil, "USER": nil, "ARG": nil,
}

// advice says what to do about an instruction or a flag that is not supported.
var advice = map[string]string{
	"CMD":             "pass the command as --start-command",
	"ENTRYPOINT":      "pass the command as --start-command",
	"HEALTHCHECK":     "pass the check as --ready-command",
	"ADD":             "use COPY, and RUN to download or unpack",
	"SHELL":           `name the shell in each step, as in RUN ["bash", "-c", "..."]`,
	"EXPOSE":          "remove it, as a sandbox needs no list of ports",
	"VOLUME":          "remove it, as a sandbox keeps its whole disk",
	"LABEL":           "remove it",
	"MAINTAINER":      "remove it",
	"STOPSIGNAL":      "remove it",
	"ONBUILD":         "move the step to the Dockerfile that builds on this one",
	"COPY --from":     "a template has one stage",
	"COPY --link":     "remove it",
	"COPY --exclude":  "use .dockerignore",
	"RUN --mount":     "give credentials with --env or --secret, and files with COPY",
	"RUN --network":   "give the build's policy with --build-network or --build-allow",
	"FROM --platform": "remove it, as a template has its server's platform",
}

// A Dockerfile holds only instructions that a build supports.
type Dockerfile struct {
	escape  rune
	globals []line // the ARGs before FROM
	from    line
	body    []line
}

// A line is one instruction.
type line struct {
	*parser.Node
	instruction any // one of package instructions' commands
}

// String returns the instruction as it was written, on one line.
func (l line) String() string { return strings.Join(strings.Fields(l.Original), " ") }

// blame places an error at the line.
func (l line) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", l.StartLine, err)
}

// Parse reads a Dockerfile. Its error names every line that cannot be built.
func Parse(file string) (*Dockerfile, error) {
	result, err := parser.Parse(strings.NewReader(text.WithUnixLineEnds(file))) // or heredocs would keep the others
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		if strings.Contains(err.Error(), "unterminated heredoc") {
			err = fmt.Errorf("%w; its end word must be alone on a line, with no space before or after it", err)
		}
		return nil, fmt.Errorf("line %d: %w", max(located.Locations[0][0].Start.Line, 1), err)
	} else if err != nil {
		return nil, err
	}
	if n := len(result.AST.Children); n > maxInstructions {
		return nil, fmt.Errorf("it has %d instructions; the most is %d", n, maxInstructions)
	}
	d := &Dockerfile{escape: result.EscapeToken}
	var errs []error
	for _, node := range result.AST.Children {
		l := line{Node: node}
		errs = append(errs, l.blame(d.add(l)))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if d.from.Node == nil {
		return nil, errors.New("it has no FROM; start it with one, such as FROM base")
	}
	return d, nil
}

func (d *Dockerfile) add(l line) (err error) {
	name := strings.ToUpper(l.Value)
	started := d.from.Node != nil
	if name == "FROM" && !started {
		defer func() { d.from = l }() // A faulty one is still no reason to blame the lines after it.
	}
	if !utf8.ValidString(l.Original) || slices.ContainsFunc(l.Heredocs, func(h parser.Heredoc) bool { return !utf8.ValidString(h.Content) }) {
		return errNotUTF8
	}
	flags, known := supported[name]
	if !known && advice[name] != "" {
		return unsupported(name)
	}
	for _, flag := range l.Flags {
		if flag, _, _ = strings.Cut(flag, "="); known && !slices.Contains(flags, flag) {
			return unsupported(name + " " + flag)
		}
	}
	if l.instruction, err = instructions.ParseInstruction(l.Node); err != nil {
		return err
	}
	switch {
	case name == "FROM" && started:
		return errors.New("a second FROM is not supported; a template has one stage, which may start from another template")
	case name == "FROM":
	case started:
		d.body = append(d.body, l)
	case name == "ARG":
		d.globals = append(d.globals, l)
	default:
		return fmt.Errorf("%s comes before FROM; start with one, such as FROM base", name)
	}
	return nil
}

func unsupported(what string) error {
	if way := advice[what]; way != "" {
		return fmt.Errorf("%s is not supported; %s", what, way)
	}
	return fmt.Errorf("%.100s is not supported", what)
}
