#!/bin/bash
# Tests the package under real systemd, from install to purge: lifecycle.sh ROOT-ARCHIVE PACKAGE IMAGES
# "make test-systemd" makes those, and runs this on a throwaway host.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source-path=SCRIPTDIR source=checks.sh
. "$here/checks.sh"

# The limit as the first of web's containers has it, on either version of cgroups.
memory_limit() {
  local uid pid
  uid=$(guest berth get pods -l app=web -o 'jsonpath={.items[0].metadata.uid}')
  pid=$(tasks | awk -v id="$uid" 'index($1, id) == 1 { print $2 }')
  guest sh -c "cd /proc/$pid/root/sys/fs/cgroup && cat memory.max memory/memory.limit_in_bytes 2>/dev/null"
}

# A request to a Service, from the pod with the UID in $slow. It needs no agent.
by_name() {
  local container
  read -r container _ < <(tasks | grep "^$slow")
  guest ctr -n berth tasks exec --exec-id "by-name-$RANDOM" "$container" /bin/app get http://routed
}

unpack "$1"
cp "$2" "$root/root/berth.deb"
cp "$3" "$root/root/images.tar"
cp "$here/workloads.yaml" "$here/ingress.yaml" "$root/root/"
boot

step "The package starts the agent, and the doctor finds no problem."
guest dpkg -i /root/berth.deb >/dev/null
same "active enabled" echo "$(unit ActiveState) $(unit UnitFileState)"
guest cmp /usr/share/berth/default /etc/default/berth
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

step "The ingress is a unit of its own, not root, which systemd restarts with its sockets while the agent is down."
echo BERTH_INGRESS_ACCESS_LOG=true >>"$root/etc/default/berth"
guest systemctl restart berth
same "" ingress_units
guest berth apply -f /root/ingress.yaml >/dev/null
eventually has '^v1 web-' via_ingress
eventually has '"status":200' journal -t berth-ingress -p info..info
ingress=$(ingress_units)
pid=$(guest systemctl show --value -p MainPID "$ingress")
same 65534 guest stat -c %u "/proc/$pid"
guest systemctl stop berth
guest bash -c "kill -KILL $pid"
has '^v1 web-' via_ingress
same 1 guest systemctl show --value -p NRestarts "$ingress"
guest systemctl start berth

step "The relay is a unit too. systemd restarts it while the agent is down, and it writes logs and serves DNS."
relay=$(relay_units)
slow=$(field pod/slow '{.metadata.uid}')
read -r _ pid < <(tasks | grep "^$slow")
guest systemctl stop berth
guest bash -c "kill -KILL $(guest systemctl show --value -p MainPID "$relay"); echo unattended >/proc/$pid/fd/1"
eventually has 'Z stdout F unattended$' guest sh -c 'cat /var/log/pods/default_slow_*/app/0.log'
has 'Z stderr F sleeping$' guest sh -c 'cat /var/log/containers/slow_default_app-*.log'
has '^v1 web-' by_name
guest systemctl start berth
settled
same "$relay" relay_units

step "A restart of the agent or of containerd touches no pod."
guest systemctl restart berth
no_container_restarted
guest systemctl restart containerd
eventually same "$running" tasks

# A reinstall runs the scripts that an upgrade from this version will run.
step "Nor does a reinstall, which keeps the settings."
echo BERTH_MAX_PODS=77 >>"$root/etc/default/berth"
mkdir "$root/etc/systemd/system/berth.service.d"
printf '[Service]\nWatchdogSec=4\n' >"$root/etc/systemd/system/berth.service.d/quick.conf"
before=$(unit MainPID)
guest dpkg -i /root/berth.deb >/dev/null
[[ $(unit MainPID) != "$before" ]] || fail "the old agent still runs"
no_container_restarted
same 1 guest grep -cxz BERTH_MAX_PODS=77 "/proc/$(unit MainPID)/environ"
same 67108864 memory_limit

step "The reinstall has replaced the relay and the ingress."
has_new_relay() { [[ $(relay_units) == berth-relay-* && $(relay_units) != *"$relay"* ]]; }
eventually has_new_relay
has_new_ingress() { [[ $(ingress_units) == berth-ingress-* && $(ingress_units) != *"$ingress"* ]]; }
eventually has_new_ingress
has '^v1 web-' via_ingress
has '^v1 web-' by_name

step "The agent makes the DNS server's link anew, and hands its sockets to the relay's unit."
guest ip link delete berth0a560000
eventually has '^v1 web-' by_name

step "The agent pings the watchdog, which replaces an agent that hangs."
pinged=$(unit WatchdogTimestampMonotonic)
pinged_again() { (($(unit WatchdogTimestampMonotonic) > pinged)); }
eventually pinged_again
rm -r "$root/etc/systemd/system/berth.service.d"
guest systemctl daemon-reload
guest bash -c "kill -STOP $(unit MainPID)"
eventually has "Failed with result 'watchdog'" journal -u berth
eventually same active unit ActiveState
no_container_restarted

step "At a reboot berth stops the pods, in order, and after it they come back."
printf '[Service]\nType=oneshot\nExecStart=sleep 3\n' >"$root/etc/systemd/system/slow-disk.service"
echo 'tmpfs /mnt tmpfs size=1m,nofail,x-systemd.requires=slow-disk.service' >>"$root/etc/fstab"
reboot_guest
has '^all pods have stopped' journal -b -1 -u berth
eventually same 1 field pod/slow '{.status.containerStatuses[0].restartCount}'
settled
eventually has '^v1 web-' via_ingress
has '^v1 web-' by_name
# Had systemd signalled it, the hook would not have come first.
same $'sleeping\nunattended\nhook\ngot terminated' guest berth logs slow --previous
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
eventually same "" ingress_units
eventually same "" relay_units
same "" guest find /var/log/pods /var/log/containers -mindepth 1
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
