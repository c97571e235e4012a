#!/bin/bash
# Runs a command as root on a throwaway host: throwaway-host.sh COMMAND...
#
# The host has its own network (with no uplink), mounts, processes, host name and /run.
# However the command ends, its processes, mounts, cgroups and files end with it.
# Inside, berth's variables point into a scratch folder, $BERTH_HOST_DIR.
set -euo pipefail

if [[ ${1-} == --inside && $$ == 1 ]]; then
  shift
  mount -t tmpfs -o mode=755 run /run
  ip link set lo up
  echo throwaway >/proc/sys/kernel/hostname
  "$@" # not exec: this shell stays as process 1, to reap orphans
  exit
fi
if (($# == 0)); then
  echo "usage: $0 COMMAND..." >&2
  exit 2
fi
if ((EUID != 0)); then
  exec sudo env "PATH=$PATH:/usr/sbin:/sbin" "$0" "$@"
fi

declare -i host=0 status=0
unset "${!BERTH_@}" NOTIFY_SOCKET
BERTH_HOST_DIR=$(mktemp -d -t berth-host-XXXXXXXX)
export BERTH_HOST_DIR TMPDIR=$BERTH_HOST_DIR
export BERTH_STATE_DIR=$BERTH_HOST_DIR/state BERTH_CGROUP_PARENT=/${BERTH_HOST_DIR##*/}

# shellcheck disable=SC2317 # called by the trap
clean_up() {
  local cgroup
  trap '' HUP INT TERM
  if ((host != 0)); then # the kernel ends a process namespace with its first process
    kill -KILL "$host" && wait "$host"
  fi 2>/dev/null || true
  for cgroup in /sys/fs/cgroup{,/*}"$BERTH_CGROUP_PARENT"; do
    for _ in {1..100}; do # until its last process has gone
      if [[ ! -d $cgroup ]] || find "$cgroup/" -depth -type d -delete 2>/dev/null; then break; fi
      sleep 0.1
    done
  done
  rm -rf --one-file-system "$BERTH_HOST_DIR"
}
trap clean_up EXIT
trap 'exit 130' HUP INT TERM

setpriv --pdeathsig KILL \
  unshare --net --mount --uts --ipc --pid --mount-proc --kill-child "$BASH" "$0" --inside "$@" <&0 &
host=$!
wait "$host" || status=$?
host=0
exit "$status"
