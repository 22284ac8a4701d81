# Writes the configuration of the node's programs. Read by boot.sh.

cat >"$STATE/containerd.toml" <<E
version = 2
root = "$STATE/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true   # no CAP_SYS_RESOURCE: oom_score_adj cannot be lowered
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$CLUSTER_PROGRAMS/lib/cni"
    conf_dir = "$STATE/cni"
E

cat >"$STATE/cni/10-bridge.conflist" <<E
{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"bridge","bridge":"cni0","isGateway":true,"isDefaultGateway":true,"hairpinMode":true,
 "ipam":{"type":"host-local","ranges":[[{"subnet":"10.244.0.0/24"}]]}}]}
E

cat >"$STATE/kubelet.yaml" <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: false}, x509: {clientCAFile: $STATE/pki/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true        # never write host-wide sysctls
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
volumePluginDir: /var/lib/kubelet/volumeplugins
imageGCHighThresholdPercent: 100   # a collected image could never be pulled again
evictionHard: {memory.available: 100Mi, nodefs.available: 200Mi, imagefs.available: 200Mi}
E

cat >"$STATE/proxy.yaml" <<E
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $STATE/admin.conf}
mode: iptables
clusterCIDR: 10.244.0.0/24
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}   # leave conntrack sysctls alone
E

cat >"$STATE/kubeadm.yaml" <<E
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NODE_IP}
nodeRegistration: {name: $NODE, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubelet --version | cut -d' ' -f2)
certificatesDir: $STATE/pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.96.0.0/16}
E

cat >"$STATE/Corefile" <<E
# Cluster names only: nothing is forwarded.
.:53 {
  bind $NODE_IP
  kubernetes cluster.local {
    kubeconfig $STATE/admin.conf kubernetes-super-admin@kubernetes
  }
}
E
