#!/bin/bash
# Runs a one-node Kubernetes on a throwaway host, for "make compare": one-node-kubernetes.sh ADDRESS ARCHIVE...
#
# ADDRESS is the host's own. The archives are imported, and one must have the image localhost/pause:v1.
# It writes $KUBECONFIG, prints the daemons' names at the moment when it starts the first, and runs until one ends.
# The daemons and kubectl must be on PATH, and the CNI plugins where Debian or their own release puts them.
set -euo pipefail
: "${BERTH_HOST_DIR:?run this with make compare}" "${KUBECONFIG:?}"

daemons=(etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy coredns traefik)
address=$1 archives=("${@:2}")
dir=$BERTH_HOST_DIR/kubernetes
api=https://$address:6443 pod_range=10.244.0.0/24
token=$(openssl rand -hex 16)

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# The first daemon to end takes this script with it.
start() {
  {
    "$@" &>"$dir/$1.log" || tail -n 10 "$dir/$1.log" >&2
    echo "$1 has ended" >&2
    kill $$
  } </dev/null >/dev/null &
}

find_programs() {
  local program
  for program in "${daemons[@]}" kubectl; do
    command -v "$program" >/dev/null || fail "$program is not on PATH; name its folder with K8S_BIN"
  done
  for plugins in /usr/lib/cni /opt/cni/bin; do
    [[ ! -x $plugins/bridge ]] || return 0
  done
  fail "the CNI plugins are missing; on Debian, install containernetworking-plugins"
}

# Kubernetes has fixed paths, and changes settings of the kernel that no namespace covers. It gets copies.
isolate() {
  local path setting cgroup
  for path in /var/lib /var/log; do
    mkdir -p "$dir$path"
    mount --bind "$dir$path" "$path"
  done
  for path in /proc/sys/{fs,kernel,vm} /sys/module; do
    mount --bind -o ro "$path" "$path"
  done
  for setting in kernel/{panic,panic_on_oops,keys/root_max{bytes,keys}} vm/{overcommit_memory,panic_on_oom}; do
    install -D -m 644 /dev/stdin "$dir/$setting" <<<"$(<"/proc/sys/$setting")"
    mount --bind "$dir/$setting" "/proc/sys/$setting"
  done
  mount --make-rshared /
  echo 1 >/proc/sys/net/ipv4/ip_forward
  # The pods' cgroups go below the throwaway host's, which must exist.
  findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET | while read -r cgroup; do
    mkdir -p "$cgroup$BERTH_CGROUP_PARENT"
    for setting in cpuset.cpus cpuset.mems; do
      [[ ! -e $cgroup/$setting ]] || cat "$cgroup/$setting" >"$cgroup$BERTH_CGROUP_PARENT/$setting"
    done
  done
}

start_containerd() {
  local archive
  install -D -m 644 /dev/stdin "$dir/cni/pods.conflist" <<END
{
  "name": "pods",
  "cniVersion": "1.0.0",
  "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "$pod_range"}}]
}
END
  cat >"$dir/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "localhost/pause:v1"

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$plugins"
conf_dir = "$dir/cni"
END
  start containerd --config="$dir/containerd.toml"
  until ctr version &>/dev/null; do sleep 0.1; done
  for archive in "${archives[@]}"; do
    ctr --namespace=k8s.io images import "$archive" >/dev/null
  done
}

# All clients share one token. The kubelet never evicts a pod or collects an image, however full the disk is.
write_settings() {
  echo "$token,admin,admin,system:masters" >"$dir/tokens.csv"
  openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=kubernetes \
    -addext "subjectAltName=IP:$address" -keyout "$dir/tls.key" -out "$dir/tls.crt" 2>/dev/null
  {
    kubectl config set-cluster bench --server="$api" --certificate-authority="$dir/tls.crt"
    kubectl config set-credentials admin --token="$token"
    kubectl config set-context bench --cluster=bench --user=admin
    kubectl config use-context bench
  } >/dev/null
  cat >"$dir/kubelet.yaml" <<END
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
cgroupRoot: $BERTH_CGROUP_PARENT
clusterDNS: [$address]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 0%}
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100
resolvConf: ""
tlsCertFile: $dir/tls.crt
tlsPrivateKeyFile: $dir/tls.key
volumePluginDir: $dir/volume-plugins
END
  cat >"$dir/Corefile" <<END
cluster.local {
  kubernetes {
    kubeconfig $KUBECONFIG bench
  }
}
END
}

# Wherever a default would slow one node down, it is changed in Kubernetes' favour.
start_daemons() {
  local controller=(--kubeconfig="$KUBECONFIG" --secure-port=0 --leader-elect=false
    --kube-api-qps=200 --kube-api-burst=400)
  start etcd --data-dir="$dir/etcd" --election-timeout=500
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$address" \
    --tls-cert-file="$dir/tls.crt" --tls-private-key-file="$dir/tls.key" --cert-dir="$dir" \
    --token-auth-file="$dir/tokens.csv" --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 \
    --disable-admission-plugins=ServiceAccount --service-account-issuer="$api" \
    --service-account-signing-key-file="$dir/tls.key" --service-account-key-file="$dir/tls.crt"
  # A client that finds no API server waits for seconds before it tries again.
  until curl --fail --silent --noproxy '*' --cacert "$dir/tls.crt" --oauth2-bearer "$token" "$api/readyz" >/dev/null; do
    sleep 0.1
  done
  start kube-controller-manager "${controller[@]}" --flex-volume-plugin-dir="$dir/volume-plugins"
  start kube-scheduler "${controller[@]}"
  start kubelet --kubeconfig="$KUBECONFIG" --config="$dir/kubelet.yaml" --node-ip="$address"
  start kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr="$pod_range" --iptables-min-sync-period=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-close-wait=0 --conntrack-tcp-timeout-established=0
  start coredns -conf "$dir/Corefile"
  start traefik --providers.kubernetesingress --providers.providersthrottleduration=0 --global.checknewversion=false \
    --entrypoints.http.address=:80 --entrypoints.https.address=:443 --entrypoints.https.http.tls
}

find_programs
isolate
start_containerd
write_settings
echo "${daemons[*]}"
start_daemons
wait
