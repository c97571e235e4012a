#!/bin/bash
# Installs the programs that are missing: prerequisites.sh PROGRAM...
set -euo pipefail

declare -A package_of=(
  [ctr]=containerd [getfattr]=attr [ip]=iproute2 [nft]=nftables [script]=bsdutils
  [systemd-nspawn]=systemd-container [unshare]=util-linux [mke2fs]=e2fsprogs [qemu-system-x86_64]=qemu-system-x86
)
declare -a missing=() as_root=()
for program in "$@"; do
  PATH=$PATH:/usr/sbin:/sbin command -v "$program" >/dev/null || missing+=("${package_of[$program]:-$program}")
done
((${#missing[@]} > 0)) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install these packages first: ${missing[*]}" >&2
  exit 1
fi
exec 9<"$0"
flock 9 # another run may be in the background, and apt allows one at a time
((EUID == 0)) || as_root=(sudo)
echo "Installing ${missing[*]} with apt-get, because this machine lacks them."
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
