package test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/amberbox/amberbox/internal/testbed/services"
)

// leastValues are those that the chart requires, and mostValues use all the others.
const (
	leastValues = `
image: {repository: registry.example.com/amberbox, tag: "1.0"}
clusterSecret: cluster
database: {secret: database}
objectStore: {url: "s3://amberbox?endpoint=https://s3.example.com"}`
	mostValues = `
image: {pullSecrets: [registry]}
objectStore: {secret: store}
serviceAccountName: amberbox
settings:
  preview-domain: preview.example.com
  sizes: |
    tiny = {cpus = 1, memory = "512MiB", disk = "5GiB"}
  plans: 'trial = {account-sandboxes = 2}'
api:
  replicas: 3
  settings: {collect-every: 1h}
  service: {type: NodePort, port: 80, annotations: {example.com/a: b}}
  podAnnotations: {example.com/a: b}
  tolerations: [{operator: Exists}]
node:
  settings: {pool-size: 0, min-free-disk: 20000000000, egress-allow-cidr: [10.1.0.0/16, 10.2.0.0/16], lease: 1m, log-format: text, pool-dir: /pool}
  env: [{name: AMBERBOX_EGRESS_PROXY, valueFrom: {secretKeyRef: {name: proxy, key: url}}}]
  volumes: [{name: pool, hostPath: {path: /srv/pool}}]
  volumeMounts: [{name: pool, mountPath: /pool}]
  priorityClassName: system-node-critical
  affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {}}]}}
metrics: {secret: scraper, labels: {release: prometheus}}`
)

// helm runs a command on the chart, with leastValues and then more.
func helm(t *testing.T, env []string, values string, args ...string) (string, error) {
	u := newCLIUser(t, env...)
	u.write("least.yaml", leastValues)
	u.write("more.yaml", values)
	cmd := exec.CommandContext(t.Context(), must(services.Program("helm")),
		append(args, inCheckout("packaging/helm/amberbox"), "--values=least.yaml", "--values=more.yaml")...)
	cmd.Dir, cmd.Env = u.home, u.env
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// manifest is an object that the chart renders.
type manifest struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Spec       struct{ Template struct{ Spec yaml.Node } }
	whole      yaml.Node
}

func rendered(t *testing.T, values string, flags ...string) map[string]manifest {
	out, err := helm(t, nil, values, append([]string{"template", "rendered", "--namespace=default"}, flags...)...)
	require.NoError(t, err, out)
	byKind := map[string]manifest{}
	for decoder := yaml.NewDecoder(strings.NewReader(out)); ; {
		var m manifest
		err := decoder.Decode(&m.whole)
		if errors.Is(err, io.EOF) {
			return byKind
		}
		require.NoError(t, errors.Join(err, m.whole.Decode(&m)))
		byKind[m.Kind] = m
	}
}

func TestChartIsAcceptedByKubernetes(t *testing.T) {
	t.Parallel()
	k, err := services.StartKubernetes()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, k.Close()) })
	// post returns the server's refusal or its warnings.
	post := func(path string, object any) string {
		resp, err := (&http.Client{Transport: k}).Post(k.URL+path, "application/yaml", bytes.NewReader(must(yaml.Marshal(object))))
		require.NoError(t, err)
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusCreated {
			return resp.Status + string(must(io.ReadAll(resp.Body)))
		}
		return resp.Header.Get("Warning")
	}
	type object = map[string]any
	const strictly = "?fieldValidation=Strict&dryRun=All"
	require.Empty(t, post("/api/v1/namespaces", object{"metadata": object{"name": "strict", "labels": object{"pod-security.kubernetes.io/enforce": "restricted"}}}))
	require.Contains(t, post("/api/v1/namespaces"+strictly, object{"metadata": object{"name": "a", "lables": object{}}}), "unknown field")

	for _, values := range []string{"", mostValues} {
		out, err := helm(t, nil, values, "lint", "--strict")
		require.NoError(t, err, out)
		objects := rendered(t, values)
		require.Len(t, objects, 4)
		for kind, m := range objects {
			group := map[bool]string{true: "/apis/", false: "/api/"}[strings.Contains(m.APIVersion, "/")]
			assert.Empty(t, post(group+m.APIVersion+"/namespaces/default/"+strings.ToLower(kind)+"s"+strictly, &m.whole), kind)
		}
		// No controller runs here to make the pods.
		pod := func(kind, namespace string) string {
			return post("/api/v1/namespaces/"+namespace+"/pods"+strictly, object{"metadata": object{"name": "pod"}, "spec": new(objects[kind].Spec.Template.Spec)})
		}
		assert.Empty(t, pod("Deployment", "strict"))
		assert.Empty(t, pod("DaemonSet", "default"))
		assert.Contains(t, pod("DaemonSet", "strict"), "privileged")

		out, err = helm(t, k.Env, values, "upgrade", "--install", "test")
		require.NoError(t, err, out)
		assert.Contains(t, out, "kubectl label node HOST amberbox/node=true")
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, words := range map[string]string{
		`clusterSecret: ""`:                                          "set clusterSecret",
		`database: {url: "postgres://a:b@example.com"}`:              "'url' not allowed",
		`objectStore: {url: "s3://a:b@bucket"}`:                      "no credentials",
		`settings: {database-url: "postgres://a:b@example.com"}`:     "database-url cannot be among the settings",
		`node: {settings: {sizes: "a = {}"}}`:                        "the same everywhere",
		`node: {settings: {egress-proxy: "http://a:b@example.com"}}`: "AMBERBOX_EGRESS_PROXY",
		`api: {replicas: 0}`:                                         "/api/replicas",
		`metrics: {monitors: true}`:                                  "set metrics.secret",
	} {
		out, err := helm(t, nil, values, "template", "test")
		assert.Error(t, err, values)
		assert.Contains(t, out, words)
	}
}

func TestChartGivesFlagsThatExist(t *testing.T) {
	t.Parallel()
	objects := rendered(t, mostValues, "--set=metrics.monitors=true")
	for kind, some := range map[string][]string{
		"Deployment": {"serve", "--collect-every=1h", "--log-format=json"},
		"DaemonSet":  {"node", "--drain-on-stop", "--pool-size=0", "--min-free-disk=20000000000", "--egress-allow-cidr=10.2.0.0/16", "--log-format=text"},
	} {
		var pod struct {
			Containers []struct {
				Args []string
				Env  []struct{ Name string }
			}
		}
		require.NoError(t, new(objects[kind].Spec.Template.Spec).Decode(&pod))
		args := pod.Containers[0].Args
		assert.Subset(t, args, some)
		// The flags are parsed before the help is shown.
		help := newCLIUser(t).ok(slices.Concat(args, []string{"--help"})...)
		for _, variable := range pod.Containers[0].Env {
			if name, ok := strings.CutPrefix(variable.Name, "AMBERBOX_"); ok {
				assert.Contains(t, help, "--"+strings.ToLower(strings.ReplaceAll(name, "_", "-"))+" ")
			}
		}
	}
	for _, kind := range []string{"ServiceMonitor", "PodMonitor"} {
		assert.Contains(t, string(must(yaml.Marshal(new(objects[kind].whole)))), `name: "scraper"`)
	}
}
