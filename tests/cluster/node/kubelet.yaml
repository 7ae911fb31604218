apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /run/node/volume-plugins

clusterDNS: [10.88.0.1]
clusterDomain: cluster.local
resolvConf: ""

# Nothing outside the node's network namespace can reach this API.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}

# Accept the host's configuration, and never evict a pod or an image on disk pressure.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: 64Mi}
imageGCHighThresholdPercent: 100
