PREFIX  ?= /usr/local
# The last tag, or until there is one the number of commits, so that a later build is an upgrade.
VERSION  = $(or $(patsubst v%,%,$(shell git describe --tags --match 'v[0-9]*' 2>/dev/null)),0.0.$(shell git rev-list --count HEAD))
RELEASES := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64

TEST_PACKAGES += systemd

# Runs a command through sudo, unless the user can write where it installs.
AS_OWNER = $(if $(shell mkdir -p '$(DESTDIR)$(PREFIX)' 2>/dev/null && test -w '$(DESTDIR)$(PREFIX)' && echo yes),,$(SUDO))

.PHONY: install uninstall notices shipped-scripts dist $(RELEASES:%=dist-%)

test-tools: notices

notices: server
	packaging/notices >bin/NOTICES

install: $(if $(DESTDIR),,host-packages) build notices
	$(AS_OWNER) packaging/install bin '$(PREFIX)' '$(DESTDIR)$(PREFIX)'

uninstall:
	cd '$(DESTDIR)$(PREFIX)' && $(AS_OWNER) rm -rf bin/amberbox lib/amberbox lib/systemd/system/amberbox.service share/doc/amberbox

dist: $(RELEASES:%=dist-%)
	cd dist && sha256sum amberbox_* >SHA256SUMS

# Unlike a local build, what is shipped does not go on without the console's scripts.
shipped-scripts: $(CONSOLE_SCRIPTS)

# Each is dist-OS-ARCH.
dist-%: OS = $(word 2,$(subst -, ,$@))
dist-%: ARCH = $(word 3,$(subst -, ,$@))
dist-%: TARGET = GOOS=$(OS) GOARCH=$(ARCH)
$(RELEASES:%=dist-%): dist-%: shipped-scripts
	$(TARGET) go build -ldflags='-s -X github.com/amberbox/amberbox/internal/cli.release=v$(VERSION)' -o .cache/$@/ ./cmd/amberbox
	$(if $(filter linux,$(OS)),$(MAKE) runtime $(TARGET) RUNTIME=.cache/$@/amberbox-runtime)
	$(TARGET) packaging/notices >.cache/$@/NOTICES
	packaging/pack .cache/$@ '$(VERSION)' $(OS) $(ARCH) dist
