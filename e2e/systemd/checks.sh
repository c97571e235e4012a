# shellcheck shell=bash
# The assertions and queries that the tests under systemd share.
# shellcheck source-path=SCRIPTDIR source=guest.sh
. "$(dirname "${BASH_SOURCE[0]}")/guest.sh"

# What "tasks" printed when the test's pods had started.
running=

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
print_logs_on_failure() {
  (($? != 0)) || return 0
  tail -n 10 "$console"
  journalctl -D "$root/var/log/journal" --no-pager -n 60 -o short-monotonic -u berth
} >&2
trap print_logs_on_failure EXIT

unit() { guest systemctl show berth --value -p "$1"; }
journal() { guest journalctl --sync && guest journalctl -o cat "$@"; }
field() { guest berth get "$1" -o "jsonpath=$2"; }
tasks() { guest ctr -n berth tasks ls | awk '$3 == "RUNNING" { print $1, $2 }' | sort; }
via_ingress() { guest bash -c 'exec 3<>/dev/tcp/127.0.0.1/80 && printf "GET / HTTP/1.0\r\n\r\n" >&3 && cat <&3'; }
ingress_units() { guest systemctl list-units --no-legend --plain 'berth-ingress-*' | awk '{ print $1 }'; }
relay_units() { guest systemctl list-units --no-legend --plain 'berth-relay-*' | awk '{ print $1 }'; }
settled() { eventually same "3 of 3 pods ready" unit StatusText; }
no_container_restarted() {
  settled
  same "$running" tasks
}
