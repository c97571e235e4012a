# shellcheck shell=bash
# Boots $root with systemd-nspawn, and runs commands in it. It is for a throwaway host, which cleans up after it.

: "${BERTH_HOST_DIR:?run this with make test-systemd}"
root=$BERTH_HOST_DIR/root console=$BERTH_HOST_DIR/console.log
declare -i nspawn=0 init=0

# unpack ARCHIVE
unpack() {
  mkdir "$root"
  tar -xf "$1" -C "$root" --exclude='./dev/*'
  # These would set the kernel that the guest shares with this machine.
  systemctl --quiet --root="$root" mask systemd-sysctl systemd-binfmt systemd-modules-load systemd-pstore
  mkdir -p "$root"/etc/{containerd,systemd/system/containerd.service.d} "$root/var/log/journal"
  printf '%s\n' 'version = 2' 'disabled_plugins = ["io.containerd.grpc.v1.cri"]' >"$root/etc/containerd/config.toml"
  # nspawn hands over the hierarchies of cgroup v1 read-only.
  cat >"$root/etc/systemd/system/containerd.service.d/cgroups.conf" <<'END'
[Service]
ExecStartPre=
ExecStartPre=/bin/sh -c 'test -e /sys/fs/cgroup/cgroup.controllers || \
  for d in /sys/fs/cgroup/*/; do mount -o remount,bind,rw $$d; done'
END
}

# Moves this process into the throwaway host's cgroup, in every hierarchy, so that the guest sees no other.
enter_cgroup() {
  local hierarchy cgroup file pid=$BASHPID
  findmnt -rn -t cgroup,cgroup2 -o TARGET | while read -r hierarchy; do
    cgroup=$hierarchy$BERTH_CGROUP_PARENT/guest
    mkdir -p "$cgroup"
    for file in cpuset.cpus cpuset.mems; do
      if [[ -e $hierarchy/$file ]]; then
        tee "${cgroup%/*}/$file" "$cgroup/$file" <"$hierarchy/$file" >/dev/null
      fi
    done
    if [[ $hierarchy == /sys/fs/cgroup ]]; then
      echo '+cpu +memory +pids' | tee {"$hierarchy","${cgroup%/*}"}/cgroup.subtree_control >/dev/null
    fi
    find "$cgroup" -mindepth 1 -depth -type d -delete # the last boot's
    if [[ -e $cgroup/cgroup.subtree_control ]]; then rmdir "$cgroup" && mkdir "$cgroup"; fi
    echo "$pid" >"$cgroup/cgroup.procs"
  done
}

boot() {
  (
    enter_cgroup
    SYSTEMD_NSPAWN_API_VFS_WRITABLE=network exec systemd-nspawn --quiet -D "$root" --boot --register=no \
      --keep-unit --private-network --link-journal=no --resolv-conf=off --timezone=off --console=passive \
      --capability=CAP_SYSLOG --system-call-filter='@keyring bpf'
  ) &>>"$console" &
  nspawn=$!
  eventually has_booted
}

has_booted() {
  local child children=()
  read -ra children <"/proc/$nspawn/task/$nspawn/children" || true
  for child in "${children[@]}"; do
    if [[ $(<"/proc/$child/comm") == systemd ]]; then
      init=$child
      [[ $(guest systemctl is-system-running) =~ running|degraded ]]
      return
    fi
  done
  return 1
}

guest() { nsenter --target "$init" --all env -i PATH=/usr/sbin:/usr/bin "$@"; }

# nspawn ends at a reboot, with a status that asks to be started again.
reboot_guest() {
  guest systemctl reboot || true
  wait "$nspawn" || (($? == 133))
  boot
}
