#!/bin/bash
# Builds an earlier commit's deb, with that commit's own Makefile: build-release.sh COMMIT DEB [MAKE-ARGUMENT...]
# The package has version 0, so that any other is an upgrade.
set -euo pipefail

commit=$1 deb=$2
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "The upgrade test starts from commit $commit, which is not in this checkout." >&2
  echo "Use a git clone with its history; in a shallow one, run 'git fetch --unshallow'." >&2
  exit 1
fi

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
git archive "$commit" | tar -x -C "$tree"
make -C "$tree" deb VERSION="$commit" PACKAGE_VERSION=0 PACKAGES=packages "${@:3}"
mv "$tree"/packages/berth_0_*.deb "$deb"
