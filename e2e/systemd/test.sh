#!/bin/bash
# Takes the package through its life under real systemd: test.sh ROOT-ARCHIVE PACKAGE IMAGES
# "make test-systemd" makes those, and runs this on a throwaway host.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source-path=SCRIPTDIR source=guest.sh
. "$here/guest.sh"

step() { echo "${SECONDS}s: $*"; }
fail() {
  echo "FAIL: $*" >&2
  exit 1
}
# same WANT COMMAND...
same() {
  local got
  got=$("${@:2}") || true
  [[ $got == "$1" ]] || fail "${*:2}: got '$got', want '$1'"
}
# has REGEXP COMMAND...
has() {
  local got
  got=$("${@:2}" 2>&1) || true
  grep -Eq -- "$1" <<<"$got" || fail "${*:2}: no '$1' in: $got"
}
# The limit is far more than anything takes. It is reached only when the test fails.
eventually() {
  local -i limit=$((SECONDS + 120))
  until ("$@") &>/dev/null; do
    ((SECONDS < limit)) || break
    sleep 0.1
  done
  "$@" || fail "$*"
}
explain() {
  (($? != 0)) || return 0
  tail -n 10 "$console"
  journalctl -D "$root/var/log/journal" --no-pager -n 60 -o short-monotonic -u berth
} >&2
trap explain EXIT

unit() { guest systemctl show berth --value -p "$1"; }
journal() { guest journalctl --sync && guest journalctl -o cat "$@"; }
field() { guest berth get "$1" -o "jsonpath=$2"; }
tasks() { guest ctr -n berth tasks ls | awk '$3 == "RUNNING" { print $1, $2 }' | sort; }
settled() { eventually same "3 of 3 pods ready" unit StatusText; }
untouched() {
  settled
  same "$running" tasks
}
# The limit as the first of web's containers has it, on either version of cgroups.
memory_limit() {
  local pid
  pid=$(tasks | awk -v id="$(guest berth get pods -l app=web -o 'jsonpath={.items[0].metadata.uid}')" 'index($1, id) == 1 { print $2 }')
  guest sh -c "cd /proc/$pid/root/sys/fs/cgroup && cat memory.max memory/memory.limit_in_bytes 2>/dev/null"
}

unpack "$1"
cp "$2" "$root/root/1.deb"
cp "$3" "$root/root/images.tar"
cp "$here/workloads.yaml" "$root/root/"
dpkg-deb --raw-extract "$2" "$BERTH_HOST_DIR/next"
sed -i 's/^Version: .*/&+next/' "$BERTH_HOST_DIR/next/DEBIAN/control"
dpkg-deb -Znone --build "$BERTH_HOST_DIR/next" "$root/root/2.deb" >/dev/null
boot

step "The package starts the agent, and the doctor finds no fault."
guest dpkg -i /root/1.deb >/dev/null
same "active enabled" echo "$(unit ActiveState) $(unit UnitFileState)"
same "660 root berth" guest stat -c '%a %U %G' /run/berth/berth.sock
same "" guest sh -c 'systemd-analyze verify --man=no berth.service 2>&1'
eventually same "0 of 0 pods ready" unit StatusText
guest berth doctor

step "Pods run in scopes, within their limits."
guest berth image import /root/images.tar >/dev/null
guest berth apply -f /root/workloads.yaml >/dev/null
settled
eventually same OOMKilled field pod/hog '{.status.containerStatuses[0].state.terminated.reason}'
running=$(tasks)
same berth.slice guest systemctl show --value -p Slice "berth-${running%% *}.scope"
same 67108864 memory_limit
has '^serving ' journal -u berth -p info..info
eventually has 'no-such-program' journal -u berth -p warning..warning

step "A restart of the agent or of containerd touches no pod."
guest systemctl restart berth
untouched
guest systemctl restart containerd
eventually same "$running" tasks

step "Nor does an upgrade, which keeps the settings."
echo BERTH_MAX_PODS=77 >>"$root/etc/default/berth"
mkdir "$root/etc/systemd/system/berth.service.d"
printf '[Service]\nWatchdogSec=4\n' >"$root/etc/systemd/system/berth.service.d/quick.conf"
before=$(unit MainPID)
guest dpkg -i /root/2.deb >/dev/null
[[ $(unit MainPID) != "$before" ]] || fail "the old agent still runs"
untouched
same 1 guest grep -cxz BERTH_MAX_PODS=77 "/proc/$(unit MainPID)/environ"
same 67108864 memory_limit

step "The watchdog is fed, and replaces an agent that hangs."
fed=$(unit WatchdogTimestampMonotonic)
fed_again() { (($(unit WatchdogTimestampMonotonic) > fed)); }
eventually fed_again
rm -r "$root/etc/systemd/system/berth.service.d"
guest systemctl daemon-reload
guest bash -c "kill -STOP $(unit MainPID)"
eventually has "Failed with result 'watchdog'" journal -u berth
eventually same active unit ActiveState
untouched

step "At a reboot berth stops the pods, in order, and after it they come back."
printf '[Service]\nType=oneshot\nExecStart=sleep 3\n' >"$root/etc/systemd/system/slow-disk.service"
echo 'tmpfs /mnt tmpfs size=1m,nofail,x-systemd.requires=slow-disk.service' >>"$root/etc/fstab"
reboot_guest
has '^all pods have stopped' journal -b -1 -u berth
eventually same 1 field pod/slow '{.status.containerStatuses[0].restartCount}'
settled
# Had systemd signalled it, the hook would not have come first.
same $'sleeping\nhook\ngot terminated' guest berth logs slow --previous
same 0 grep -c '^Stopping berth-.*scope' <(journal -b -1)

step "The agent has waited for a slow nofail mount, and for the network."
same active guest systemctl is-active mnt.mount
mounted=$(guest systemctl show mnt.mount --value -p ActiveEnterTimestampMonotonic)
(($(unit ActiveEnterTimestampMonotonic) > mounted)) || fail "the agent was ready before the disk"
has 'network-online.target' unit After
has 'remote-fs.target' unit After

step "A reset waits for the agent's stop, and keeps the claims' data."
has 'systemctl stop berth' guest berth reset --yes
guest systemctl stop berth
guest berth reset --yes >/dev/null
same "" guest ctr -n berth containers ls -q
same "" guest systemctl list-units --no-legend 'berth-*.scope'
guest systemctl start berth
eventually same "0 of 0 pods ready" unit StatusText

step "The unit follows the manifest folder."
echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: dropped}}' >"$root/etc/berth/manifests/dropped.yaml"
eventually same dropped field configmap/dropped '{.metadata.name}'

step "Removal stops the agent, and not even a purge deletes data."
guest dpkg --purge berth >/dev/null
same "inactive not-found" echo "$(unit ActiveState) $(unit LoadState)"
same "berth/manifests/dropped.yaml" find "$root/etc" -path "$root/etc/*berth*" ! -type d -printf %P
has ^kept$ cat "$root/var/lib/berth/claims/default/data/file"
[[ -s $root/var/lib/berth/berth.db ]] || fail "the store is gone"

step PASS
