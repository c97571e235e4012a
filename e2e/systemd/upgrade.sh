#!/bin/bash
# Upgrades a node that the release has set up: upgrade.sh ROOT-ARCHIVE PACKAGE IMAGES RELEASED-PACKAGE
# "make test-systemd" makes those, and runs this on a throwaway host.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source-path=SCRIPTDIR source=checks.sh
. "$here/checks.sh"

state=$root/var/lib/berth
kinds=deployments,replicasets,pods,services,configmaps,secrets,persistentvolumeclaims

# Prints all that a user or a controller has asked for, one object a line.
objects() {
  local metadata='{.metadata.name} {.metadata.uid} {.metadata.generation} {.metadata.labels} {.metadata.annotations}'
  guest berth get "$kinds" -o "jsonpath={range .items[*]}{.kind} $metadata {.spec} {.data}{\"\\n\"}{end}"
}
no_object_changed() { diff -u "$BERTH_HOST_DIR/objects" <(objects) || fail "objects have changed"; }
request() { guest bash -c 'exec 3<>/dev/tcp/127.0.0.1/30080 && printf "GET / HTTP/1.0\r\n\r\n" >&3 && cat <&3'; }
claim_data() { guest berth exec slow -- /bin/app exists /data/file && cat "$state/claims/default/data/file"; }

unpack "$1"
cp "$2" "$root/root/berth.deb"
cp "$3" "$root/root/images.tar"
cp "$4" "$root/root/released.deb"
cp "$here/workloads.yaml" "$root/root/"
boot

step "The release runs applied workloads and a manifest folder, with edited settings, and takes a backup."
guest dpkg -i /root/released.deb >/dev/null
echo BERTH_MAX_PODS=77 >>"$root/etc/default/berth"
eventually same "0 of 0 pods ready" unit StatusText
guest berth image import /root/images.tar >/dev/null
guest berth apply -f /root/workloads.yaml >/dev/null
cp "$here/folder.yaml" "$here/ingress.yaml" "$root/etc/berth/manifests/"
settled
eventually has '^v1 web-' request
eventually same OOMKilled field pod/hog '{.status.containerStatuses[0].state.terminated.reason}'
guest berth backup /root/released.db >/dev/null
running=$(tasks)
objects >"$BERTH_HOST_DIR/objects"
same 12 grep -c . "$BERTH_HOST_DIR/objects"
released_agent=$(unit MainPID)

step "The upgrade asks no question, keeps the settings, and replaces the agent."
guest dpkg -i /root/berth.deb </dev/null >/dev/null
[[ $(unit MainPID) != "$released_agent" ]] || fail "the released agent still runs"
guest cmp /usr/bin/berth "/proc/$(unit MainPID)/exe"
same "active enabled" echo "$(unit ActiveState) $(unit UnitFileState)"
same 1 guest grep -cxz BERTH_MAX_PODS=77 "/proc/$(unit MainPID)/environ"

step "The claim keeps its data, and gets its owner records."
claim=$(field pvc/data '{.metadata.uid}')
eventually has "$claim" cat "$state/claim-owners/default/data"
eventually has "$claim" getfattr --only-values -n trusted.berth.claims "$state/claims/default/data"
same kept claim_data

step "Old logs can be read, and running containers go on writing to them."
same "sleeping" guest berth logs slow
guest berth exec slow -- /bin/app write /proc/1/fd/1 upgraded
eventually same $'sleeping\nupgraded' guest berth logs slow
has 'have no times' guest berth logs slow --timestamps
has 'attach works once it has been restarted' guest berth attach slow

step "No container has restarted, no object has changed, and the Service answers."
no_container_restarted
no_object_changed
has '^v1 web-' request

step "The Ingress that the release skipped opens no port until the operator says so."
eventually has 'BERTH_INGRESS_HTTP=:80' guest berth status
has 'Connection refused' via_ingress
echo BERTH_INGRESS_HTTP=:80 >>"$root/etc/default/berth"
guest systemctl restart berth
eventually has '^v1 web-' via_ingress

step "The release's backup can be restored."
guest berth set image deployment/web app=localhost/demo:v2 >/dev/null
guest berth rollout status deployment/web >/dev/null
guest berth create configmap later >/dev/null
guest systemctl stop berth
guest berth restore /root/released.db >/dev/null
guest systemctl start berth
same localhost/demo:v1 field deployment/web '{.spec.template.spec.containers[0].image}'
has 'not found' guest berth get configmap later
guest berth rollout status deployment/web >/dev/null
eventually has '^v1 web-' request
same czNjcmV0 field secret/token '{.data.key}'
same "$claim" field pvc/data '{.metadata.uid}'
same kept claim_data

step PASS
