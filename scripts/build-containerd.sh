#!/bin/bash
# Builds containerd, its shim and ctr from their Go module: build-containerd.sh VERSION FOLDER
set -euo pipefail

version=$1 folder=$(realpath -m "$2")
programs=(github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr})

# In a module of their own, because berth's go.sum has only what the client needs.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
go mod init scratch
go get "${programs[@]/%/@$version}"
go build -overlay= -tags no_btrfs,no_devmapper,no_zfs,no_cri -o "$folder/" "${programs[@]}"
