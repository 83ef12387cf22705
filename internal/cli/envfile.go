package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/amberbox/amberbox/internal/text"
)

// byteOrderMark starts a line where one file was appended to another.
const byteOrderMark = "\ufeff"

var (
	envName       = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
	exportPrefix  = regexp.MustCompile(`^export\s+([^\s=])`)
	inlineComment = regexp.MustCompile(`[ \t]#.*`)
	// A quoted value may span lines. Both patterns leave the rest of its last line in their second group.
	singleQuoted = regexp.MustCompile(`^'([^']*)'(.*)`)
	doubleQuoted = regexp.MustCompile(`^"((?s:[^"\\]|\\.)*)"(.*)`)
	reference    = regexp.MustCompile(`(^|[^\\])\$\{[A-Za-z_][^}]*\}`)

	unescaper = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\$`, `$`, `\\`, `\`)
)

// parseEnvFile reads lines of KEY=VALUE. A line with only a key takes its value
// from lookup. Nothing is expanded: a $ stands for itself. Errors name the line
// and quote no part of it, since any part may be a secret.
func parseEnvFile(file string, lookup func(string) (string, bool)) (map[string]string, error) {
	env := map[string]string{}
	for number, text := 1, text.WithUnixLineEnds(file); text != ""; number++ {
		length, err := parseEnvEntry(text, env, lookup)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		number += strings.Count(text[:length], "\n")
		text = strings.TrimPrefix(text[length:], "\n")
	}
	return env, nil
}

// parseEnvEntry adds the entry at the start of text to env, and returns its length up to its last line end.
func parseEnvEntry(text string, env map[string]string, lookup func(string) (string, bool)) (int, error) {
	line, _, _ := strings.Cut(text, "\n")
	if isComment(strings.TrimPrefix(line, byteOrderMark)) {
		return len(line), nil
	}
	key, _, hasValue := strings.Cut(line, "=")
	name := exportPrefix.ReplaceAllString(strings.TrimSpace(strings.TrimPrefix(key, byteOrderMark)), "$1")
	if !envName.MatchString(name) {
		return 0, errors.New("expected KEY=VALUE, with a key of letters, digits and underscores")
	}
	if !hasValue {
		value, ok := lookup(name)
		if !ok {
			return 0, errors.New("it has no =, and names no variable of your environment; write KEY=VALUE")
		}
		env[name] = value
		return len(line), nil
	}
	start := len(key) + len("=")
	value, length, err := parseEnvValue(text[start:])
	if err != nil {
		return 0, err
	}
	if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return 0, errors.New("the value is not UTF-8 text; save the file as UTF-8")
	}
	env[name] = value
	return start + length, nil
}

// parseEnvValue reads the value at the start of text, and returns its length up to its last line end.
func parseEnvValue(text string) (value string, length int, err error) {
	errReference := errors.New("${...} is not expanded; write the value out, or put it in single quotes to keep it as it is")
	body := strings.TrimLeftFunc(text, func(r rune) bool { return r != '\n' && unicode.IsSpace(r) })
	var quoted []string
	switch first, _ := utf8.DecodeRuneInString(body); first {
	case '\'':
		quoted = singleQuoted.FindStringSubmatch(body)
	case '"':
		quoted = doubleQuoted.FindStringSubmatch(body)
	case '“', '”', '„', '‘', '’':
		return "", 0, errors.New(`the value starts with a curly quote; use " or '`)
	default:
		line, _, _ := strings.Cut(text, "\n")
		value = strings.TrimSpace(inlineComment.ReplaceAllString(line, ""))
		if reference.MatchString(value) {
			return "", 0, errReference
		}
		return value, len(line), nil
	}
	if quoted == nil {
		return "", 0, errors.New("the value's quote is never closed")
	}
	if !isComment(quoted[2]) {
		return "", 0, errors.New("text follows the value's closing quote")
	}
	if value = quoted[1]; body[0] == '"' {
		if reference.MatchString(value) {
			return "", 0, errReference
		}
		value = unescaper.Replace(value)
	}
	return value, len(text) - len(body) + len(quoted[0]), nil
}

// isComment reports whether text is blank or only a comment.
func isComment(text string) bool {
	text = strings.TrimSpace(text)
	return text == "" || text[0] == '#'
}
