#!/usr/bin/env bash
# The node's start-up. cluster.sh runs it inside new namespaces, and it refuses to run elsewhere.
set -euo pipefail
HERE=$(dirname "$(readlink -f "$0")")
source "$HERE/settings.sh"
PKI=$STATE/pki

mount_own_cgroups() { # the existing hierarchies again, with our own cgroup as their root
  local controllers folder
  umount -R /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    folder=${controllers#name=}
    folder=/sys/fs/cgroup/${folder:-unified}
    mkdir "$folder"
    case $controllers in
      "") mount -t cgroup2 cgroup2 "$folder" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$folder" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$folder" ;;
    esac
  done </proc/self/cgroup
}

shield_the_host() {
  local group setting file
  mount -t tmpfs tmpfs /run
  mount --bind "$STATE/varlib" /var/lib
  mount --bind "$STATE/varlog" /var/log
  for group in vm kernel fs; do mount --bind -o ro /proc/sys/$group /proc/sys/$group; done
  # The kubelet insists on six host-wide values, so it is shown plain files.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared / # new peer groups: nothing propagates to the host
}

make_network() {
  ip link set lo up
  ip link add node0 type bridge
  ip addr add "$NODE_IP/24" dev node0
  ip link set node0 up
  ip route add default dev node0 # leads nowhere, but a Service's address needs a route
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1 # both are per namespace
}

load_pause_image() { # one static program
  local folder=$STATE/pause digest
  mkdir "$folder"
  cp -L "$(command -v catatonit)" "$folder/pause"
  tar -C "$folder" -cf "$folder/layer.tar" pause
  digest=$(sha256sum "$folder/layer.tar" | cut -d' ' -f1)
  cat >"$folder/config.json" <<E
{"architecture": "$ARCHITECTURE", "os": "linux", "config": {"Entrypoint": ["/pause", "-P"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
E
  echo '[{"Config":"config.json","RepoTags":["localhost/pause:1"],"Layers":["layer.tar"]}]' \
    >"$folder/manifest.json"
  tar -C "$folder" -c manifest.json config.json layer.tar | ctr -n k8s.io images import -
}

start() { "$@" >"$STATE/log/$1.log" 2>&1 & }

start_kubernetes() {
  kubeadm init phase certs all --config "$STATE/kubeadm.yaml"
  kubeadm init phase kubeconfig all --config "$STATE/kubeadm.yaml" --kubeconfig-dir "$STATE"
  cp "$STATE/super-admin.conf" "$STATE/admin.conf"
  start containerd --config "$STATE/containerd.toml"
  start etcd --data-dir /run/etcd --listen-peer-urls http://127.0.0.1:2380 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$NODE_IP" \
    --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=Node,RBAC \
    --client-ca-file="$PKI/ca.crt" \
    --tls-cert-file="$PKI/apiserver.crt" --tls-private-key-file="$PKI/apiserver.key" \
    --kubelet-client-certificate="$PKI/apiserver-kubelet-client.crt" \
    --kubelet-client-key="$PKI/apiserver-kubelet-client.key" \
    --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$PKI/sa.pub" --service-account-signing-key-file="$PKI/sa.key"
  wait_for 60 ctr version
  load_pause_image
  wait_for 240 kubectl get --raw /readyz
  kubectl create clusterrolebinding apiserver-kubelet --clusterrole=system:kubelet-api-admin \
    --user=kube-apiserver-kubelet-client # for logs and exec
  start kube-controller-manager --kubeconfig="$STATE/controller-manager.conf" \
    --use-service-account-credentials --leader-elect=false --secure-port=0 \
    --root-ca-file="$PKI/ca.crt" --service-account-private-key-file="$PKI/sa.key" \
    --flex-volume-plugin-dir=/var/lib/kubelet/volumeplugins
  start kube-scheduler --kubeconfig="$STATE/scheduler.conf" --leader-elect=false --secure-port=0
  start kubelet --config="$STATE/kubelet.yaml" --kubeconfig="$STATE/kubelet.conf" \
    --node-ip="$NODE_IP"
  start kube-proxy --config="$STATE/proxy.yaml"
  start coredns -conf "$STATE/Corefile"
}

if [[ $PPID != 1 || $(ip -o link | grep -vc ' lo:') != 0 ]]; then
  echo "boot.sh runs only inside the namespaces that cluster.sh makes" >&2
  exit 1
fi
ARCHITECTURE=$(dpkg --print-architecture)
source "$HERE/configure.sh"
hostname "$NODE"
mount_own_cgroups
shield_the_host
make_network
start_kubernetes
touch "$STATE/booted"
wait
