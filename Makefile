# gVisor needs this toolchain, which the go command fetches by itself.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0

RUNTIME    := bin/amberbox-runtime
BASE_IMAGE := .cache/base.tar
LINTER     := .cache/golangci-lint-v2.15.0
SUDO       := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=PATH)

HOST_PACKAGES := btrfs-progs mmdebstrap debian-archive-keyring
TEST_PACKAGES := gcc libc6-dev git busybox-static musl musl-tools tmux

.PHONY: build run test lint bench clean host-packages

build:
	go build -o bin/amberbox ./cmd/amberbox
	go build -o bin/examples/ ./examples/...
	@# Without the commit in them, these change only when their code does, and so does the runtime's hash.
	go build -buildvcs=false -ldflags=-s -o $(RUNTIME)/runsc ./cmd/runsc
	go build -buildvcs=false -ldflags=-s -o $(RUNTIME)/gvisor-bin/gvisor_sentry gvisor.dev/gvisor/runsc/cmd/sentry
	go build -buildvcs=false -ldflags=-s -o $(RUNTIME)/gvisor-bin/ ./cmd/gvisor-proc-umounter ./cmd/gvisor-sentry-prewarmer
	go build -buildvcs=false -ldflags=-s -o $(RUNTIME)/guest ./cmd/amberbox-guest

host-packages:
	@scripts/install-packages $(HOST_PACKAGES)

$(BASE_IMAGE): internal/image/bootstrap.go internal/image/base.sh | host-packages build
	@mkdir -p .cache
	$(SUDO) bin/amberbox image bootstrap -o $@

run: host-packages build
	@bin/amberbox run -- true </dev/null # starts the server if there is none
	@bin/examples/counter

test: host-packages build $(BASE_IMAGE)
	@scripts/install-packages $(TEST_PACKAGES)
	CGO_ENABLED=1 go build -race -o bin/amberbox-race ./cmd/amberbox
	CGO_ENABLED=1 go test -race -count=1 -p 1 -timeout 12m -exec '$(SUDO) env AMBERBOX_TEST_SERVER=amberbox-race' ./...

$(LINTER):
	GOBIN=$(CURDIR)/.cache go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
	mv .cache/golangci-lint $@

lint: $(LINTER)
	$(LINTER) run

bench: host-packages build $(BASE_IMAGE)
	@scripts/install-packages docker.io
	go build -o bin/bench ./bench
	$(SUDO) bin/bench $(BENCHFLAGS)

clean:
	rm -rf bin .cache
