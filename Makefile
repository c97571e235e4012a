VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX ?= /usr/local
# What "make deb" and "make rpm" build for.
ARCHS ?= amd64 arm64 arm7
PACKAGES ?= bin/packages
PACKAGE_VERSION ?= $(shell scripts/package-version.sh)
GOLANGCI_LINT_VERSION := v2.12.2
NFPM_VERSION := v2.48.0

# One set of flags for building, checking and testing, so that the libraries are compiled once, and once more for the race detector.
export CGO_ENABLED := 0
# The tags leave out code that berth never runs: man pages, and gRPC's debug pages.
export GOFLAGS := -trimpath -tags=urfave_cli_no_docs,grpcnotrace $(GOFLAGS)
GOLANGCI_LINT ?= bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
NFPM := bin/nfpm-$(NFPM_VERSION)
BUILD = go build -ldflags '-s -w -X main.version=$(VERSION)'
# "make lint" vets everything.
TEST := go test -vet=off
E2E = $(TEST) -count=1 -timeout=30m $(TESTFLAGS)
CONTAINERD_VERSION = $(shell awk '$$1 == "github.com/containerd/containerd/v2" { print $$2 }' go.mod)
UNITS = $(DESTDIR)$(PREFIX)/lib/systemd/system
THROWAWAY := $(CURDIR)/scripts/throwaway-host.sh
# The pure packages start no goroutine, and the race detector would make their tests ten times slower.
PURE := ./specs/... ./rollout/...
# The random recordings would take it minutes, on the paths that it has seen in the named ones.
LONG := Traces/^random
CONCURRENT := -skip '$(LONG)' ./agent/... ./cmd/... ./store/...

.PHONY: build bench demo demo-images test test-containerd2 test-systemd systemd-root unit lint deb rpm install prerequisites clean

build:
	$(BUILD) -o bin/berth ./cmd/berth

demo: prerequisites build demo-images
	@"$(THROWAWAY)" demo/demo.sh

bench: prerequisites build demo-images
	go build -o bin/bench ./bench
	@"$(THROWAWAY)" bin/bench $(PARTS)

demo-images:
	go build -ldflags '-s -w' -o bin/demo-app ./demo/app
	go run ./demo/image bin/demo-app bin/demo-images.tar

# Every test. Each of those in e2e makes a throwaway host of its own, and mostly waits.
test: prerequisites
	@scripts/prerequisites.sh gcc iptables script
	$(TEST) $(PURE)
	$(TEST) -run '$(LONG)' ./agent
	CGO_ENABLED=1 $(TEST) -race -exec '"$(THROWAWAY)"' $(CONCURRENT)
	$(E2E) -parallel=4 ./e2e
	$(E2E) ./e2e/network
	@command -v kubectl >/dev/null || echo "The tests with kubectl were left out, because it is not on PATH."

# The end-to-end tests again, with the containerd whose client berth uses.
test-containerd2: prerequisites bin/containerd-$(CONTAINERD_VERSION)/containerd
	PATH="$(CURDIR)/bin/containerd-$(CONTAINERD_VERSION):$$PATH" $(E2E) -parallel=4 ./e2e

bin/containerd-%/containerd:
	scripts/build-containerd.sh $* $(@D)

# The package under real systemd, from its install to its removal.
test-systemd: systemd-root demo-images
	$(MAKE) deb ARCHS=$(patsubst arm,arm7,$(shell go env GOARCH)) PACKAGE_VERSION=1 PACKAGES=bin/test-systemd
	"$(THROWAWAY)" e2e/systemd/test.sh bin/systemd-root.tar bin/test-systemd/berth_1_*.deb bin/demo-images.tar

# What test-systemd needs and no change to berth affects. It can be made in the background.
systemd-root: bin/systemd-root.tar $(NFPM)
	@scripts/prerequisites.sh systemd-nspawn ip unshare

bin/systemd-root.tar: scripts/systemd-root.sh
	@scripts/prerequisites.sh mmdebstrap systemd-nspawn
	mkdir -p bin
	scripts/systemd-root.sh $@

# The part that needs neither root nor containerd.
unit:
	$(TEST) $(PURE)
	$(TEST) -run '$(LONG)' ./agent
	CGO_ENABLED=1 $(TEST) -race $(CONCURRENT)

lint: $(GOLANGCI_LINT)
	go build ./...
	go vet ./...
	$(GOLANGCI_LINT) run

bin/golangci-lint-$(GOLANGCI_LINT_VERSION):
	GOBIN="$(CURDIR)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

deb rpm: $(NFPM)
	mkdir -p $(PACKAGES)
	set -e; for arch in $(ARCHS); do \
	  GOOS=linux GOARCH=$${arch%7} GOARM=7 $(BUILD) -o bin/$$arch/berth ./cmd/berth; \
	  PACKAGE_ARCH=$$arch PACKAGE_VERSION='$(PACKAGE_VERSION)' $(NFPM) package -f systemd/package/nfpm.yaml -p $@ -t $(PACKAGES); \
	done

$(NFPM):
	GOBIN="$(CURDIR)/bin" go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	mv bin/nfpm $@

# Root's PATH often has no Go. Then this installs what "make build" made.
install: $(if $(shell command -v go),build)
	install -D -m 755 bin/berth "$(DESTDIR)$(PREFIX)/bin/berth"
	install -D -m 644 systemd/berth-.scope.d/shutdown.conf "$(UNITS)/berth-.scope.d/shutdown.conf"
	sed 's|/usr/bin/berth|$(PREFIX)/bin/berth|' systemd/berth.service | install -m 644 /dev/stdin "$(UNITS)/berth.service"
	install -D -m 644 cmd/berth/completions/bash "$(DESTDIR)$(PREFIX)/share/bash-completion/completions/berth"
	install -D -m 644 cmd/berth/completions/zsh "$(DESTDIR)$(PREFIX)/share/zsh/site-functions/_berth"
	install -D -m 644 cmd/berth/completions/fish "$(DESTDIR)$(PREFIX)/share/fish/vendor_completions.d/berth.fish"
ifneq ($(DESTDIR)$(shell test -w /etc && echo root),) # a user may install under a PREFIX of their own
	test -e "$(DESTDIR)/etc/default/berth" || install -D -m 644 systemd/berth.default "$(DESTDIR)/etc/default/berth"
	test -e "$(DESTDIR)/etc/berth/manifests" || install -d -m 750 "$(DESTDIR)/etc/berth/manifests"
endif

prerequisites:
	@scripts/prerequisites.sh containerd runc ip unshare nft

clean:
	rm -rf bin
