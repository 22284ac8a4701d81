#!/usr/bin/env bash
# with-cluster.sh COMMAND...   builds CLUSTER_IMAGES, starts a cluster with them, runs the command
# and removes the cluster. That is kind where Docker runs, and otherwise the one of cluster.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."
read -ra IMAGES <<<"${CLUSTER_IMAGES:-trainer airflow services}"

programs() { # PACKAGE...   prints their prefix
  .venv/bin/python -c 'import sys, tests.support.programs as p; print(p.install_packages(*sys.argv[1:]))' "$@"
}

on_kind() {
  local image
  PATH=$(programs kubernetes-kind kubernetes-client=1.34 kubernetes-helm)/bin:$PATH
  KUBECONFIG=$(mktemp)
  export KUBECONFIG CLUSTER_HOST
  trap 'kind delete cluster --name trainshed-tests; rm "$KUBECONFIG"' EXIT
  kind create cluster --name trainshed-tests --config tests/cluster/kind.yaml --wait 5m
  for image in "${IMAGES[@]}"; do
    kind load docker-image --name trainshed-tests "localhost/trainshed-$image:dev"
  done
  CLUSTER_HOST=$(docker inspect -f '{{.NetworkSettings.Networks.kind.Gateway}}' \
    trainshed-tests-control-plane)
  "$@"
}

on_own_cluster() {
  local image
  CLUSTER_PROGRAMS=$(programs kubernetes-{server,node,client}=1.34 etcd runc cni-plugins coredns \
    kubernetes-helm)
  export CLUSTER_PROGRAMS
  trap 'tests/cluster/cluster.sh down' EXIT
  tests/cluster/cluster.sh down # what an interrupted run left
  tests/cluster/cluster.sh up
  for image in "${IMAGES[@]}"; do
    image=localhost/trainshed-$image:dev
    buildah push --quiet "$image" "docker-archive:/dev/stdout:$image" | tests/cluster/cluster.sh load
  done
  tests/cluster/cluster.sh exec "$@"
}

IMAGE_PLATFORM= tests/cluster/build-images.sh "${IMAGES[@]}"
if docker info >/dev/null 2>&1; then cluster=on_kind; else cluster=on_own_cluster; fi
$cluster "$@"
