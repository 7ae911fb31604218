# shellcheck shell=bash
# Turns the fresh namespaces that run.sh made into a Kubernetes node. Source it after e2e.sh,
# with ADDRESS in 10.88.0.0/24.

# Must come before any server starts.
isolate_node() {
  # Outside the namespaces, the mounts below would hide the machine's own directories.
  (($$ == 1)) || die "run this through run.sh"
  local controllers directory setting
  echo node >/proc/sys/kernel/hostname
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

  ip link set lo up
  # Without a fixed MAC address, a bridge changes its own as pods come and go.
  ip link add pods address 02:00:00:00:00:01 type bridge
  ip address add "$ADDRESS/24" dev pods
  ip link set pods up
  ip route add 10.96.0.0/24 dev pods

  local hierarchies=(/sys/fs/cgroup/*)
  mount -t sysfs none /sys
  for directory in /sys/fs/cgroup /run /var/lib /var/log; do mount -t tmpfs none $directory; done
  while IFS=: read -r _ controllers _; do
    directory=/sys/fs/cgroup/${controllers#name=}
    [[ " ${hierarchies[*]} " == *" $directory "* ]] || continue
    mkdir "$directory"
    mount -t cgroup -o "${controllers/#name=/none,name=}" none "$directory"
  done </proc/self/cgroup

  # The kubelet would change these for the whole machine, so it gets plain files instead.
  for setting in /proc/sys/vm/{overcommit_memory,panic_on_oom} /proc/sys/kernel/{panic,panic_on_oops} \
    /proc/sys/kernel/keys/root_max{keys,bytes}; do
    cat "$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "$setting"
  done
  mount --make-rshared /
}

# start_node IMAGE_ARCHIVE...: joins the control plane that start_testenv started.
start_node() {
  local config=$ROOT/tests/cluster/node image
  cp -r "$config" /run/node
  cp "$KUBECONFIG" /run/node/kubeconfig

  spawn containerd containerd --config /run/node/containerd.toml --root "$STATE/containerd"
  wait_until containerd ctr version
  for image; do ctr --namespace k8s.io images import "$image" >/dev/null; done

  spawn kubelet kubelet --kubeconfig "$KUBECONFIG" --config /run/node/kubelet.yaml --node-ip "$ADDRESS"
  spawn kube-scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0
  wait_until "the node" kubectl wait node/node --for condition=Ready --timeout 1s
  # The zeros keep it from raising limits, which is machine-wide or needs more than a container has.
  spawn kube-proxy kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.88.0.0/24 \
    --conntrack-max-per-core 0 --oom-score-adj 0
  spawn coredns coredns -conf /run/node/Corefile
  wait_until "Service routing" fetch --max-time 2 --cacert "$STATE/control-plane/authority.crt" https://10.96.0.1/livez
}
