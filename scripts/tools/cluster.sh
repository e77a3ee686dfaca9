# shellcheck shell=bash
# The rest of a Kubernetes cluster.

use stores helm image

KUBERNETES=1.34.3

# These two sources check each download against the sum that is published beside it.
from_kubernetes() {
  local program url
  for program in "$@"; do
    url=https://dl.k8s.io/release/v$KUBERNETES/bin/linux/$ARCH/$program
    download "$url" "$(curl -fsSL "$url.sha256")" "$TOOLS/bin/$program" && chmod +x "$TOOLS/bin/$program" || return
  done
}

from_containerd() {
  local url=https://github.com/containerd/containerd/releases/download/v2.1.5/containerd-2.1.5-linux-$ARCH.tar.gz
  from_release "$url" "$(curl -fsSL "$url.sha256sum" | cut -c -64)" bin containerd containerd-shim-runc-v2 ctr
}

provide kube-controller-manager 'at_least 1.33 kube-controller-manager --version && have kube-scheduler' \
  "from_conda kubernetes-server=$KUBERNETES kube-controller-manager kube-scheduler" \
  'from_kubernetes kube-controller-manager kube-scheduler'
provide kubelet 'at_least 1.33 kubelet --version && have kube-proxy' \
  "from_conda kubernetes-node=$KUBERNETES kubelet kube-proxy" \
  'from_kubernetes kubelet kube-proxy'

provide containerd 'at_least 1.6 containerd --version && have ctr && have containerd-shim-runc-v2' \
  'from_deb containerd containerd containerd-shim-runc-v2 ctr' \
  from_containerd
provide runc 'runc --version' 'from_deb runc runc' 'from_conda runc=1.4.1 runc'
provide iptables 'have iptables' 'from_apt iptables'
# It goes into an image that has no libraries.
# shellcheck disable=SC2016
provide 'a static busybox' 'busybox true && ! ldd "$(command -v busybox)"' 'from_deb busybox-static busybox'
