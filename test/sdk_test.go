package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
)

// leftOutOfSDKs are the operator's routes, for which there are the CLI and the Go client.
var leftOutOfSDKs = []string{
	"listAccounts", "createAccount", "getAccount", "updateAccount", "addCredit",
	"updateAccountGroup", "listAccountKeys", "createAccountKey", "deleteAccountKey",
	"listNodes", "drainNode", "undrainNode", "deleteNode",
}

func inCheckout(path string) string { return filepath.Join(testbed.Root(), path) }

// An sdkUser has an account, and a folder outside the checkout that holds nothing but an installed SDK.
type sdkUser struct {
	t     *testing.T
	dir   string
	env   []string
	proxy *sdkProxy
}

func newSDKUser(t *testing.T, language string) *sdkUser {
	t.Helper()
	s := shared(t)
	account := must(s.Admin().CreateAccount(t.Context(), apiv1.CreateAccount{Name: t.Name()}))
	key := must(s.Admin().Keys(account.ID).Create(t.Context(), apiv1.CreateKey{})).Key
	u := &sdkUser{t: t, dir: t.TempDir(), proxy: newSDKProxy(t)}
	require.NoError(t, os.CopyFS(u.dir, os.DirFS(inCheckout(".cache/sdk/"+language))), "run 'make test-tools' first")
	u.env = []string{client.EnvURL + "=" + u.proxy.URL, client.EnvAPIKey + "=" + key, "PYTHONDONTWRITEBYTECODE=1"}
	return u
}

func (u *sdkUser) write(name string, content []byte) {
	require.NoError(u.t, os.WriteFile(filepath.Join(u.dir, name), content, 0o600))
}

func (u *sdkUser) run(program string, args ...string) string {
	u.t.Helper()
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Dir, cmd.Env = u.dir, slices.Concat(os.Environ(), u.env)
	out, err := cmd.CombinedOutput()
	require.NoError(u.t, err, "%s", out)
	return string(out)
}

func (u *sdkUser) node(args ...string) string {
	u.t.Helper()
	return u.run("node", append([]string{"--import", inCheckout("node_modules/tsx/dist/loader.mjs")}, args...)...)
}

func (u *sdkUser) python(args ...string) string {
	u.t.Helper()
	return u.run(inCheckout(".cache/python/bin/python"), args...)
}

// prepareTests copies an SDK's tests in, and gives them an image to pull and one to load.
func (u *sdkUser) prepareTests(from, to string) {
	require.NoError(u.t, os.CopyFS(filepath.Join(u.dir, to), os.DirFS(inCheckout(from))))
	img := greeter(u.t, "from an image")
	u.write("image.tar", imagetest.DockerArchive(u.t, img))
	u.env = append(u.env,
		"TEST_IMAGE="+imagetest.Push(u.t, imagetest.Serve(u.t, imagetest.Registry())+"/team/app:1", img),
		"TEST_IMAGE_USERNAME="+imagetest.Username, "TEST_IMAGE_PASSWORD="+imagetest.Password, "TEST_ADMIN_KEY="+shared(u.t).Key)
}

func (u *sdkUser) requireWholeAPIUsed() {
	require.ElementsMatch(u.t, leftOutOfSDKs, u.proxy.unusedOperations(), "each route needs a call in the SDK and its tests, or a place in leftOutOfSDKs")
}

// runPage runs a page's examples as one program, and checks that it prints what its "prints:" comments say.
func (u *sdkUser) runPage(page, language, file string, run func(...string) string) {
	var program string
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile(inCheckout(page)))), -1) {
		program += block[1]
	}
	var promised []string
	for _, comment := range regexp.MustCompile(`prints: (.*)`).FindAllStringSubmatch(program, -1) {
		promised = append(promised, regexp.QuoteMeta(comment[1]))
	}
	require.NotEmpty(u.t, promised)
	u.write(file, []byte(program))
	require.Regexp(u.t, "(?ms)^"+strings.Join(promised, "$.*^")+"$", run(file))
}

func TestSDKTypeScript(t *testing.T) {
	t.Parallel()
	u := newSDKUser(t, "typescript")
	u.prepareTests("sdk/typescript/test", "test")
	t.Log(u.node("--test-reporter=spec", "test/index.ts"))
	u.requireWholeAPIUsed()
	u.runPage("docs/typescript.md", "ts", "examples.ts", u.node)
}

func TestSDKPython(t *testing.T) {
	t.Parallel()
	u := newSDKUser(t, "python")
	u.prepareTests("sdk/python/tests", "asyncio_tests")
	u.python(inCheckout("sdk/python/tools/write_sync.py"), "asyncio_tests", "blocking_tests")
	t.Log(u.python("-m", "pytest", "-q", "--tb=short", "--durations=5", "-Werror", "asyncio_tests", "blocking_tests"))
	u.requireWholeAPIUsed()
	u.runPage("docs/python.md", "python", "examples.py", u.python)
}

func TestSDKGeneratedFilesAreCurrent(t *testing.T) {
	t.Parallel()
	u := &sdkUser{t: t, dir: t.TempDir()}
	require.NoError(t, os.CopyFS(filepath.Join(u.dir, "sdk"), os.DirFS(inCheckout("sdk"))))
	u.write("openapi.json", openAPIDocument(t))
	u.run(inCheckout("sdk/generate"), "openapi.json", "sdk")
	out, err := exec.CommandContext(t.Context(), "diff", "-ru", "--exclude=__pycache__", inCheckout("sdk"), filepath.Join(u.dir, "sdk")).CombinedOutput()
	assert.NoError(t, err, "run 'make sdk-generate':\n%s", out)
}
