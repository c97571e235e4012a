version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
  settings:
    depguard:
      rules:
        bbolt:
          files: ["!**/store/*.go"]
          deny:
            - pkg: go.etcd.io/bbolt
              desc: go through package store
        containerd:
          files: ["!**/agent/containerd/*.go", "!**/bench/*.go"] # the benchmark's floor is containerd without berth
          deny:
            - pkg: github.com/containerd
              desc: go through package agent/containerd
        size:
          files: ["!$test"]
          deny:
            - pkg: k8s.io/client-go/kubernetes
              desc: the clientset adds 15 MB; use package agent/client
        pure:
          files: ["**/rollout/*.go", "!$test"]
          list-mode: strict
          allow: [berth/specs, berth/internal/intervals, berth/internal/schedule, k8s.io/api, k8s.io/utils/ptr, cmp, crypto/sha256, encoding/binary, errors, fmt, maps, math$, math/bits, net/netip, slices, strconv, strings, time]
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After)$
          msg: the rules take the time as an argument
    gocritic:
      disable-all: true
      enabled-checks: [initClause] # one step a line
    lll:
      line-length: 120
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - path: _test\.go$ # manifests and expected output are easier to read on one line
        linters: [lll]
      - path-except: ^rollout/
        linters: [forbidigo]
      # Kubernetes has deprecated the kind Endpoints, but people and scripts still ask for it.
      - text: "SA1019: .*v1\\.Endpoint(s|Subset|Address|Port) is deprecated"
        linters: [staticcheck]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [berth]
