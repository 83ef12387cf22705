# gVisor needs this toolchain, which the go command fetches by itself.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0

RUNTIME     := bin/amberbox-runtime
BASE_IMAGE  := .cache/base.tar
TOOLS_IMAGE := .cache/tools.tar
LINTER      := .cache/golangci-lint-v2.15.0
SERVICES    := .cache/services
NODE_TOOLS  := node_modules/.package-lock.json
SUDO        := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=PATH)

HOST_PACKAGES := btrfs-progs mmdebstrap debian-archive-keyring
TEST_PACKAGES := gcc libc6-dev git busybox-static musl musl-tools tmux
# From conda-forge, for the tests of the cluster and of its chart. SeaweedFS 4.18 stalls writes for its first 15 seconds.
SERVICE_PACKAGES := postgresql=18.6 seaweedfs=4.09 kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16

# The detector would slow SQLite and compression tenfold, and they are not ours to check. No package that
# uses sync.Map may be among these: the linker could pick its copy, and every sync.Map would seem to race.
UNCHECKED := modernc.org/sqlite/lib modernc.org/libc/... github.com/klauspost/...
RACE      := -race $(UNCHECKED:%=-gcflags='%=-race=false -dwarf=false')
# Those packages would otherwise allocate behind the detector's back, and reused memory would seem to race.
RACE_ENV  := CGO_ENABLED=1 GOEXPERIMENT=nosizespecializedmalloc
# With -short, only the unit tests have it.
RACE_SERVER := $(if $(filter -short,$(TESTFLAGS)),,race-server)
TEST      := go test -vet=off -count=1 -timeout 30m -exec '$(SUDO) env AMBERBOX_TEST_SERVER=$(if $(RACE_SERVER),amberbox-race) RAPID_SEED=1' $(TESTFLAGS)

.PHONY: build server runtime run test test-tools test-services test-system test-units race-server fuzz soak lint lint-go lint-js bench clean host-packages test-packages
.DEFAULT_GOAL := build

include $(wildcard sdk/*.mk internal/console/*.mk packaging/*.mk)

build: server runtime

server:
	go build -o bin/amberbox ./cmd/amberbox
	go build -o bin/examples/ ./examples/...

# Without the commit in them, these change only when their code does, and so does the runtime's hash.
# The guest's data gets 2 MiB of addresses to itself: on a write, gVisor copies all that shares them.
runtime:
	go build -buildvcs=false -ldflags=-s -o $(RUNTIME)/runsc ./cmd/runsc
	go build -buildvcs=false -ldflags=-s -o $(RUNTIME)/gvisor-bin/ ./cmd/gvisor_sentry ./cmd/gvisor-proc-umounter ./cmd/gvisor-sentry-prewarmer
	go build -buildvcs=false -ldflags='-s -R 0x200000' -o $(RUNTIME)/guest ./cmd/amberbox-guest

host-packages:
	@scripts/install-packages $(HOST_PACKAGES)

test-packages: host-packages
	@scripts/install-packages $(TEST_PACKAGES)

$(BASE_IMAGE): internal/image/bootstrap.go internal/image/base.sh | host-packages server
	@mkdir -p .cache
	$(SUDO) bin/amberbox image bootstrap -o $@

$(TOOLS_IMAGE): $(BASE_IMAGE)
	$(SUDO) bin/amberbox image bootstrap --include gcc,libc6-dev,make -o $@

$(NODE_TOOLS): package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

run: host-packages build
	@bin/amberbox run -- true </dev/null # starts the server if there is none
	@bin/examples/counter

race-server: test-packages
	$(RACE_ENV) go build $(RACE) -o bin/amberbox-race ./cmd/amberbox

test-services:
	@scripts/install-services $(SERVICES) $(SERVICE_PACKAGES)

test-tools: test-packages test-services build $(RACE_SERVER) $(BASE_IMAGE) $(NODE_TOOLS)

# The server comes first, since the other builds share its packages.
test: server
	$(MAKE) -j4 test-tools
	$(MAKE) -j2 --keep-going test-system test-units

test-system:
	$(TEST) -parallel 3 -p 1 ./test ./test/soak

test-units:
	$(RACE_ENV) $(TEST) $(RACE) -p 1 $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.Dir}}{{end}}' ./... | grep -vx -e '$(CURDIR)/test' -e '$(CURDIR)/test/soak')

FUZZTIME ?= 10m

# Go fuzzes one target at a time. What it finds is written to the package's testdata, and is a test from then on.
fuzz: test-packages
	@status=0; for found in $$(grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' client internal | sed 's,/[^/]*:func ,:,'); do \
		echo "$$found"; \
		go test -vet=off -exec '$(SUDO) env' -run '^$$' -fuzz "^$${found#*:}\$$" -fuzztime $(FUZZTIME) "./$${found%:*}" || status=1; \
	done; exit $$status

soak: test-packages build $(RACE_SERVER) $(INSTALLED_SDKS)
	$(TEST) -v ./test/soak -clients 32 -operations 20000 -kills 200 $(SOAKFLAGS)

$(LINTER):
	GOBIN=$(CURDIR)/.cache go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
	mv .cache/golangci-lint $@

lint: lint-go lint-js

lint-go: $(LINTER)
	$(LINTER) run

lint-js: $(NODE_TOOLS)
	npx eslint

bench: host-packages test-services build $(TOOLS_IMAGE) $(NODE_TOOLS)
	@scripts/install-packages docker.io
	go build -o bin/bench ./bench
	$(SUDO) bin/bench $(BENCHFLAGS)

clean:
	rm -rf bin .cache dist node_modules
