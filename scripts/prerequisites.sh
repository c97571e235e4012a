#!/bin/bash
# Installs those of the programs that are missing: prerequisites.sh PROGRAM...
set -euo pipefail

declare -A package_of=([ip]=iproute2 [ctr]=containerd [nft]=nftables [script]=bsdutils [unshare]=util-linux [systemd-nspawn]=systemd-container)
declare -a missing=() as_root=()
for program in "$@"; do
  PATH=$PATH:/usr/sbin:/sbin command -v "$program" >/dev/null || missing+=("${package_of[$program]:-$program}")
done
((${#missing[@]} > 0)) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install these packages first: ${missing[*]}" >&2
  exit 1
fi
exec 9<"$0" && flock 9 # another run may be in the background, and apt takes one at a time
((EUID == 0)) || as_root=(sudo)
echo "Installing ${missing[*]} with apt-get, because this machine lacks them."
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
