VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX ?= /usr/local
# What "make deb" and "make rpm" build for.
ARCHS ?= amd64 arm64 arm7
PACKAGES ?= bin/packages
PACKAGE_VERSION ?= $(shell scripts/package-version.sh)
GOLANGCI_LINT_VERSION := v2.12.2
NFPM_VERSION := v2.48.0
# The release that "make test-systemd" upgrades from.
RELEASED := b436e6a

# One set of flags for building, checking and testing, so that the libraries are compiled once, and once more for
# the race detector.
export CGO_ENABLED := 0
# Most of berth's memory is its binary, so it is built for size. The tags leave out code that berth never runs: man
# pages, and gRPC's debug pages. Only the standard library, where the time goes, is compiled with inlining.
FOR_SIZE := -tags=urfave_cli_no_docs,grpcnotrace '-gcflags=all=-dwarf=false -l' -gcflags=std=-dwarf=false
FOR_SIZE += $(if $(shell command -v go),$(shell scripts/template-overlay.sh "$(CURDIR)/bin/overlay"))
export GOFLAGS := -trimpath $(FOR_SIZE) $(GOFLAGS)
GOLANGCI_LINT ?= bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
NFPM := bin/nfpm-$(NFPM_VERSION)
BUILD = go build -ldflags '-s -w -X main.version=$(VERSION)'
# Other programs' templates may call any method, so they are built without the overlay.
INSTALL_TOOL := GOBIN="$(CURDIR)/bin" go install -overlay=
# "make lint" vets everything.
TEST := go test -vet=off
E2E = PATH="$$PATH:$(CURDIR)/bin/nginx" $(TEST) -count=1 -timeout=30m $(TESTFLAGS)
CONTAINERD_VERSION = $(shell awk '$$1 == "github.com/containerd/containerd/v2" { print $$2 }' go.mod)
UNITS = $(DESTDIR)$(PREFIX)/lib/systemd/system
THROWAWAY := $(CURDIR)/scripts/throwaway-host.sh
NATIVE_ARCH = $(patsubst arm,arm7,$(shell go env GOARCH))

# These start no goroutine, and the race detector would make their tests ten times slower.
PURE := ./specs/... ./rollout/...
TESTED = $(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)
# All other tests outside e2e run with the race detector.
CONCURRENT = $(filter-out $(shell go list $(PURE) ./e2e/...),$(TESTED))
# These long tests would take the race detector minutes, on code that it sees in shorter tests.
LONG := ^TestTraces$$/^(random|(statefulset|daemonset|job)-[0-9])|^TestNoClaimGets|^TestDamageTo
LONG := $(LONG)|^TestEveryKind|^TestNoOrdinalRunsTwice|^TestAJobCountsEachPodOnce|^TestATerminationSurvivesAKill
LONG := $(LONG)|^TestAKillAtAnyStep|^TestInPlaceAnAgentKilledAtAnyCall|^TestARestoreKeepsWhatItDisplacesWherever
LONG := $(LONG)|^TestAnObjectThatWasAccepted|^TestTheStoreHasAQuota|^TestASlowReader|^TestASlowUpload
LONG := $(LONG)|^TestACronJobLeavesTheNodeFlat|^TestNoKindKeepsANodeWriting
# These start the test binary some 600 times.
LONG := $(LONG)|^TestScripts$$|^TestKubectl$$
LONG_PACKAGES := ./agent ./agent/api ./cmd/berth ./store
# The race detector needs cgo. Without atexit_sleep_ms, each process waits a second before it exits.
RACE := CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(TEST) -race -skip '$(LONG)'
# The pure and the long tests have small heaps and make much garbage, so they are faster with fewer collections.
FEWER_COLLECTIONS := GOGC=400
LONG_EXEC = env $(FEWER_COLLECTIONS)

.PHONY: build cross typecheck bench compare demo demo-images test unit unit-without-race race-build traces \
  test-containerd2 test-cgroup2 test-systemd released-deb lint deb rpm install prerequisites nginx example-images clean

build:
	$(BUILD) -o bin/berth ./cmd/berth

# The binaries for ARCHS, as bin/ARCH/berth.
cross:
	set -e; for arch in $(ARCHS); do \
	  GOOS=linux GOARCH=$${arch%7} GOARM=7 $(BUILD) -o bin/$$arch/berth ./cmd/berth; \
	done

# Whether the source and the libraries are valid for ARCHS. This takes seconds, where "make cross" takes minutes.
typecheck:
	go build -o bin/typecheck ./internal/typecheck
	set -e; for arch in $(ARCHS); do \
	  GOOS=linux GOARCH=$${arch%7} GOARM=7 bin/typecheck ./cmd/berth; \
	done

demo: prerequisites build demo-images
	@"$(THROWAWAY)" demo/demo.sh

bench: prerequisites build demo-images
	go build -o bin/bench ./bench
	$(TEST) -c -o bin/agent.test ./agent
	@bin/bench $(PARTS)

# K8S_BIN is a folder with the programs that scripts/one-node-kubernetes.sh names, unless they are on PATH.
compare: prerequisites build demo-images
	@scripts/prerequisites.sh ctr crun wrk iptables conntrack openssl curl
	go build -o bin/bench ./bench
	@PATH="$(if $(K8S_BIN),$(abspath $(K8S_BIN)):)$$PATH" bin/bench -repeats $(or $(REPEATS),1) compare

demo-images:
	go build -ldflags '-s -w' -o bin/demo-app ./demo/app
	go run ./demo/image bin/demo-app bin/demo-images.tar

# Every test. Each of those in e2e makes a throwaway host of its own, and mostly waits.
# The long tests sync their stores many thousand times, which costs nothing in a throwaway host's /run.
test: LONG_EXEC = "$(THROWAWAY)" env $(FEWER_COLLECTIONS) TMPDIR=/run
test: prerequisites nginx example-images unit-without-race
	@scripts/prerequisites.sh gcc iptables script curl
	$(E2E) -p=1 ./e2e/...
	$(RACE) -exec '"$(THROWAWAY)"' $(CONCURRENT)
	@command -v kubectl >/dev/null || echo "The tests with kubectl were skipped, because it is not on PATH."
	@command -v helm >/dev/null || echo "The test with Helm was skipped, because it is not on PATH."

# The part that needs neither root nor containerd.
unit: unit-without-race
	$(RACE) $(CONCURRENT)

unit-without-race:
	$(TEST) -exec 'env $(FEWER_COLLECTIONS)' $(PURE)
	$(TEST) -exec '$(LONG_EXEC)' -run '$(LONG)' $(LONG_PACKAGES)

# Compiles what the tests with the race detector need, and links nothing.
race-build:
	CGO_ENABLED=1 go list -race -test -export $(CONCURRENT) >/dev/null

# Replays FILE, and ends with "N passed, M failed". "go test" would print a line of its own after that.
traces:
	@test -n "$$FILE" || { echo "usage: make traces FILE=some.jsonl" >&2; exit 2; }
	@$(TEST) -c -o bin/agent.test ./agent
	@bin/agent.test -test.run='^TestTraces$$' -traces "$$FILE"

# The end-to-end tests again, with the containerd whose client berth uses.
test-containerd2: prerequisites nginx example-images bin/containerd-$(CONTAINERD_VERSION)/containerd
	PATH="$(CURDIR)/bin/containerd-$(CONTAINERD_VERSION):$$PATH" $(E2E) ./e2e

# The end-to-end tests again, with crun in place of runc.
.PHONY: test-crun
test-crun: prerequisites nginx example-images
	@scripts/prerequisites.sh crun
	$(E2E) ./e2e -crun

bin/containerd-%/containerd:
	scripts/build-containerd.sh $* $(@D)

# The end-to-end tests again, on cgroup v2 in an emulated machine. That is slow, so TESTS may be a pattern.
test-cgroup2: prerequisites bin/systemd-root.tar
	@scripts/prerequisites.sh qemu-system-x86_64 mke2fs
	rm -rf bin/cgroup2
	mkdir -p bin/cgroup2/built
	cp -r --parents e2e docs scripts bin/cgroup2
	$(TEST) -tags=urfave_cli_no_docs,grpcnotrace,virtual -c -o bin/cgroup2/e2e.test ./e2e
	bin/cgroup2/e2e.test -build-to bin/cgroup2/built
	scripts/virtual-host.sh bin/systemd-root.tar bin/cgroup2 \
	  env -C e2e ../e2e.test -built /work/built -test.v -test.parallel=1 -test.run='$(value TESTS)'

# The package under real systemd: from its install to its removal, and as an upgrade from the release.
test-systemd: bin/systemd-root.tar released-deb demo-images
	@scripts/prerequisites.sh systemd-nspawn ip unshare getfattr
	$(MAKE) deb ARCHS=$(NATIVE_ARCH) PACKAGE_VERSION=1 PACKAGES=bin/test-systemd
	"$(THROWAWAY)" e2e/systemd/lifecycle.sh bin/systemd-root.tar bin/test-systemd/berth_1_*.deb bin/demo-images.tar
	"$(THROWAWAY)" e2e/systemd/upgrade.sh bin/systemd-root.tar bin/test-systemd/berth_1_*.deb bin/demo-images.tar \
	  bin/berth-$(RELEASED).deb

released-deb: bin/berth-$(RELEASED).deb

bin/berth-$(RELEASED).deb: $(NFPM)
	scripts/build-release.sh $(RELEASED) $@ ARCHS=$(NATIVE_ARCH) NFPM="$(CURDIR)/$(NFPM)"

bin/systemd-root.tar: scripts/systemd-root.sh
	@scripts/prerequisites.sh mmdebstrap systemd-nspawn
	mkdir -p bin
	scripts/systemd-root.sh $@

lint: $(GOLANGCI_LINT)
	go build ./...
	go vet ./...
	$(GOLANGCI_LINT) run

bin/golangci-lint-$(GOLANGCI_LINT_VERSION):
	$(INSTALL_TOOL) github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

deb rpm: cross $(NFPM)
	mkdir -p $(PACKAGES)
	set -e; for arch in $(ARCHS); do \
	  PACKAGE_ARCH=$$arch PACKAGE_VERSION='$(PACKAGE_VERSION)' \
	    $(NFPM) package -f systemd/package/nfpm.yaml -p $@ -t $(PACKAGES); \
	done

$(NFPM):
	$(INSTALL_TOOL) github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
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

# The DNS test puts nginx into an image.
nginx:
	@command -v nginx >/dev/null || test -x bin/nginx/nginx || scripts/fetch-nginx.sh bin/nginx/nginx

# The images of docs/run-an-application.md.
example-images: bin/example-images.tar

bin/example-images.tar: scripts/example-images.sh
	scripts/example-images.sh $@

prerequisites:
	@scripts/prerequisites.sh containerd runc ip unshare nft

clean:
	rm -rf bin
