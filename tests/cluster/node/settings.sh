# Shared by cluster.sh and the scripts that run inside the node.
STATE=/var/cache/trainshed/cluster
NODE=node1 NODE_IP=10.200.0.1 CGROUP=trainshed-k8s
export PATH=${CLUSTER_PROGRAMS:?}/bin:$PATH:/usr/sbin:/sbin
export KUBECONFIG=$STATE/admin.conf KUBECACHEDIR=$STATE/kubectl-cache
export CLUSTER_HOST=$NODE_IP # where pods reach the servers that tests start

wait_for() { # SECONDS COMMAND...
  local end=$((SECONDS + $1))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "timed out: ${*:2} (logs: $STATE/log)" >&2; exit 1; }
    sleep .5
  done
}
