#!/bin/bash
# Makes an archive of the smallest system that runs systemd and containerd: systemd-root.sh ARCHIVE
# It is this machine's own release of Debian, from the mirror that its apt uses.
set -euo pipefail

((EUID == 0)) || exec sudo "$0" "$@"
archive=$1

# shellcheck disable=SC1091 # it is the machine's
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
mirror() {
  # shellcheck disable=SC2016 # apt expands it
  apt-get indextargets --format '$(ORIGIN) $(REPO_URI)' "Codename: $release" "Component: main" |
    awk '!found && $1 == "Debian" { print $2; found = 1 }'
}
[[ $(mirror) ]] || apt-get update -qq
if [[ ! $(mirror) ]]; then
  echo "apt has no Debian mirror for the release $release" >&2
  exit 1
fi

# Its mounts are private, and end with it.
unshare --mount mmdebstrap --quiet --mode=root --format=tar --variant=essential \
  --include=systemd,dbus,containerd,runc,iproute2,nftables,passwd \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/man/*' \
  "$release" "$archive.part" "deb $(mirror) $release main"
mv "$archive.part" "$archive"
