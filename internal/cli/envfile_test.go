package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func lookupHome(key string) (string, bool) { return "/home/me", key == "HOME" }

func TestEnvFileValues(t *testing.T) {
	for text, want := range map[string]string{
		"A=1":                         "1",
		"\n# note\n  \nA=1\r\n\r\n":   "1",
		"A=0\rA=1\r":                  "1",
		"A=0\n\ufeff#\n\ufeffA=1":     "1",
		"export A=1":                  "1",
		"\tA = two words  ":           "two words",
		"A=":                          "",
		"A= # note":                   "",
		"A=x # it's a note # more":    "x",
		"A=#fff":                      "#fff",
		"A=pa$WORD#1$":                "pa$WORD#1$",
		"A=a=b==":                     "a=b==",
		`A=C:\new\table`:              `C:\new\table`,
		`A={"k": "it's"}`:             `{"k": "it's"}`,
		`A=" x # y " # note`:          " x # y ",
		`A="a\nb \"c\" \\ \${D} \q"`:  "a\nb \"c\" \\ ${D} \\q",
		`A='${B} \n "c" \'`:           `${B} \n "c" \`,
		"A=\"one\r\nB=two\r\n\"\r\n":  "one\nB=two\n",
		"A=\"$2b$12$Hash\"\n# B='x\n": "$2b$12$Hash",
	} {
		env, err := parseEnvFile(text, lookupHome)
		require.NoError(t, err, text)
		assert.Equal(t, map[string]string{"A": want}, env, text)
	}
	env, err := parseEnvFile("export HOME\nexport=1", lookupHome)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"HOME": "/home/me", "export": "1"}, env)
}

func TestEnvFileErrorsNameTheLineAndNoValue(t *testing.T) {
	for line, want := range map[string]string{
		"canary":           "no =",
		"A: canary":        "expected KEY=VALUE",
		"=canary":          "expected KEY=VALUE",
		"canary+/x==":      "expected KEY=VALUE",
		`A="canary`:        "never closed",
		`A='canary' more`:  "closing quote",
		"A=${B}/canary":    "not expanded",
		`A="${B}/canary"`:  "not expanded",
		"A=“canary”":       "curly quote",
		"A=canary\xe9":     "UTF-8",
		"A=canary\x00more": "UTF-8",
	} {
		_, err := parseEnvFile("Z='1\r\n2'\r\n\r\n"+line+"\r\nY=1", lookupHome)
		require.ErrorContains(t, err, "line 4: ", line)
		assert.ErrorContains(t, err, want, line)
		assert.NotContains(t, err.Error(), "canary")
	}
}

func TestAnyValueSurvivesDoubleQuotes(t *testing.T) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "\r", `\r`)
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOf(rapid.RuneFrom([]rune("an\\\"'${}#= \t\r\né"))).Draw(t, "value")
		env, err := parseEnvFile(`A="`+quote.Replace(value)+"\"\nB=1", lookupHome)
		require.NoError(t, err)
		require.Equal(t, map[string]string{"A": value, "B": "1"}, env)
	})
}

func FuzzParseEnvFile(f *testing.F) {
	f.Add("export A='x\ny' # z\r\nB=\"\\\"\"\nHOME\n")
	f.Fuzz(func(t *testing.T, text string) {
		env, err := parseEnvFile(text, lookupHome)
		if err != nil {
			require.Regexp(t, `^line \d+: `, err.Error())
		}
		for key, value := range env {
			require.Regexp(t, envName, key)
			require.NotContains(t, value, "\x00")
		}
	})
}
