VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX ?= /usr/local
GOLANGCI_LINT_VERSION := v2.15.0

# One set of flags for building, checking and testing, so that the libraries are compiled once, and once more for the race detector.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath $(GOFLAGS)
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
THROWAWAY := $(CURDIR)/scripts/throwaway-host.sh
# The pure packages start no goroutine, and the race detector would make their tests ten times slower.
PURE := ./specs/... ./rollout/...
CONCURRENT := ./agent/... ./cmd/... ./store/...

.PHONY: build demo test unit lint install prerequisites clean

build:
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/berth ./cmd/berth

demo: prerequisites build
	go build -ldflags '-s -w' -o bin/demo-app ./demo/app
	go run ./demo/image bin/demo-app bin/demo-images.tar
	@"$(THROWAWAY)" demo/demo.sh

# Every test. Each of those in e2e makes a throwaway host of its own.
test: prerequisites
	@scripts/prerequisites.sh gcc
	go test $(PURE)
	CGO_ENABLED=1 go test -race -exec '"$(THROWAWAY)"' $(CONCURRENT)
	go test -count=1 ./e2e

# The part that needs neither root nor containerd.
unit:
	go test $(PURE)
	CGO_ENABLED=1 go test -race $(CONCURRENT)

lint: $(GOLANGCI_LINT)
	go build ./...
	go vet ./...
	$(GOLANGCI_LINT) run

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

# Root's PATH often has no Go. Then this installs what "make build" made.
install: $(if $(shell command -v go),build)
	install -D -m 755 bin/berth "$(DESTDIR)$(PREFIX)/bin/berth"
	install -d "$(DESTDIR)$(PREFIX)/lib/systemd/system"
	sed 's|/usr/bin/berth|$(PREFIX)/bin/berth|' systemd/berth.service >"$(DESTDIR)$(PREFIX)/lib/systemd/system/berth.service"

prerequisites:
	@scripts/prerequisites.sh containerd runc ip unshare nft

clean:
	rm -rf bin
