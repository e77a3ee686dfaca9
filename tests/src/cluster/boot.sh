#!/bin/sh
# The first process of a test node: boot.sh KUBECONFIG ADDRESSES [KUBE-PROXY FLAG...]. It has namespaces of its own,
# and everything on the node ends with it.
set -eu
[ $$ = 1 ]
machine=/var/lib/machine

# The test can write to the host's /run/flannel, so that one folder is carried over.
mkdir -p /run/flannel $machine/flannel
mount --bind /run/flannel $machine/flannel
mount -t tmpfs tmpfs /run
mkdir /run/flannel
mount --bind $machine/flannel /run/flannel

# Overlays let the node add folders here without touching the real ones.
for top in etc opt; do
  mkdir -p /run/$top/upper /run/$top/work $machine/$top/cni
  mount -t overlay overlay -o lowerdir=/$top,upperdir=/run/$top/upper,workdir=/run/$top/work /$top
  mkdir -p /$top/cni
  mount --bind $machine/$top/cni /$top/cni
done

if grep -qv '^0::' /proc/self/cgroup; then
  mount -t tmpfs tmpfs /sys/fs/cgroup
  cat /proc/self/cgroup >$machine/cgroups
  while IFS=: read -r _ controllers _; do
    folder=/sys/fs/cgroup/${controllers#name=}
    case $controllers in
      '') mkdir "${folder}unified" && mount -t cgroup2 cgroup2 "${folder}unified" ;;
      name=*) mkdir "$folder" && mount -t cgroup -o "none,$controllers" cgroup "$folder" ;;
      *) mkdir "$folder" && mount -t cgroup -o "$controllers" cgroup "$folder" ;;
    esac
    # As under systemd. Left beside the pods' cgroup, each shim and runc would weigh as much as all pods together.
    case ,$controllers, in
      *,cpu,* | *,memory,*) mkdir "$folder/daemons" && echo $$ >"$folder/daemons/cgroup.procs" ;;
    esac
  done <$machine/cgroups
else
  # A cgroup v2 that hands controllers down cannot hold processes itself.
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/daemons
  read -r controllers </sys/fs/cgroup/cgroup.controllers
  # shellcheck disable=SC2013 # The list must be read whole before it changes.
  for process in $(cat /sys/fs/cgroup/cgroup.procs); do
    echo "$process" >/sys/fs/cgroup/daemons/cgroup.procs 2>/dev/null || true
  done
  for controller in $controllers; do echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control; done
fi

# These are the whole machine's, and the kubelet insists on its own values. It sees files that hold them instead.
while read -r key value; do
  shield=$(mktemp -p /run)
  echo "$value" >"$shield"
  mount --bind "$shield" "/proc/sys/$key"
done <<LIST
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
LIST
mount --make-rshared /

containerd --config $machine/containerd.toml >/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
for image in "$machine"/images/*; do ctr --namespace k8s.io images import "$image"; done
kubelet --config $machine/kubelet.json --kubeconfig "$1" --node-ip "$2" >/var/log/kubelet.log 2>&1 &
kubeconfig=$1
shift 2
# Left to itself, kube-proxy would resize the whole machine's conntrack table.
kube-proxy --kubeconfig "$kubeconfig" --conntrack-max-per-core 0 --oom-score-adj 0 "$@" >/var/log/kube-proxy.log 2>&1 &
wait
