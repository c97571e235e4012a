#!/bin/bash
# The tour that "make demo" gives. It runs on a throwaway host, from the project's root.
set -euo pipefail
: "${BERTH_HOST_DIR:?run this with make demo}"
PATH=$PWD/bin:$PATH

say() { printf '\n# %s\n' "$*"; }
run() {
  echo "\$ $*"
  "$@"
}
# Old pods may still be stopping when a rollout counts as done.
pods() {
  local -i try
  for ((try = 0; try < 100; try++)); do
    [[ $(berth get pods -o 'jsonpath={.items[*].metadata.deletionTimestamp}') ]] || break
    sleep 0.1
  done
  run berth get pods
}

say "Start the agent. No containerd runs on this throwaway host, so it starts one of its own."
echo '$ berth agent &'
berth agent 2>"$BERTH_HOST_DIR/agent.log" &
declare -i try
for ((try = 0; ; try++)); do
  berth image ls &>/dev/null && break
  if ((try == 300)) || ! kill -0 $! 2>/dev/null; then
    cat "$BERTH_HOST_DIR/agent.log" "$BERTH_STATE_DIR/containerd/containerd.log" >&2
    exit 1
  fi
  sleep 0.1
done
run berth image import bin/demo-images.tar

say "Apply an ordinary Kubernetes manifest."
run berth apply -f specs/examples/web.yaml --wait
pods

say "Give it a host name. The first Ingress opens ports 80 and 443."
run berth apply -f specs/examples/ingress.yaml
run berth wait ingress/web '--for=jsonpath={.status.loadBalancer.ingress[0].ip}'
run berth get services,ingresses
run demo-app get http://127.0.0.1/ web.example.com

say "Keep requests flowing to that name from here on, each on a new connection."
echo '$ demo-app load http://127.0.0.1/ web.example.com &'
demo-app load http://127.0.0.1/ web.example.com &
declare -i load=$!

say "Roll to v2. An old pod stops only when a new one is ready."
run berth set image deployment/web app=localhost/demo:v2
run berth rollout status deployment/web
pods

say "Release a version that never gets ready. The rollout stalls, and the three v2 pods serve on."
run berth set image deployment/web app=localhost/demo:broken
if run berth rollout status deployment/web; then
  echo "the bad release was expected to miss its deadline" >&2
  exit 1
fi
pods
run berth get events --field-selector type=Warning

say "Go back."
run berth rollout undo deployment/web
run berth rollout status deployment/web
pods
run berth get deployments -o wide

say "Count the requests."
kill "$load"
wait "$load"

say "That is all. The host is thrown away now, with everything on it."
