#!/usr/bin/env bash
# Networks two pods on the embedded store and pings between them: demo.sh PLUGIN
# It all happens in throwaway namespaces, so the host is left as it was.
set -euo pipefail

plugin=$(realpath "$1")
[ "${2:-}" = inside ] || exec unshare --net --mount "$0" "$plugin" inside

mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/log
ip link set lo up
# The plugin turns on forwarding for each pod's link, which is enough for IPv4. IPv6 has only this switch.
echo 1 >/proc/sys/net/ipv6/conf/all/forwarding

config='{
  "cniVersion": "1.0.0", "name": "demo", "type": "tortie",
  "datastore_type": "local", "nodename": "demo", "state_dir": "/run/tortie", "log_level": "error",
  "ipam": {"type": "tortie-ipam", "ranges": [[{"subnet": "10.244.0.0/16"}], [{"subnet": "fd00:244::/48"}]]}
}'

step() { printf '\n== %s\n' "$*"; }
indent() { sed 's/^/   /'; }

# cni VERB POD: calls the plugin as a container runtime would.
cni() {
  CNI_COMMAND=$1 CNI_CONTAINERID=$2 CNI_NETNS=/run/netns/$2 CNI_IFNAME=eth0 CNI_PATH=${plugin%/*} "$plugin" <<<"$config"
}

# address POD FAMILY
address() { ip -n "$1" "$2" -oneline address show dev eth0 scope global | awk '{ sub("/.*", "", $4); print $4 }'; }

step "The network config"
indent <<<"$config"

for pod in pod-a pod-b; do
  ip netns add $pod
  result=$(cni ADD $pod) || { echo "ADD of $pod failed: $result" >&2; exit 1; }
  step "ADD $pod: $(address $pod -4) and $(address $pod -6)"
  { ip -n $pod -4 route; ip -n $pod -6 route show default; } | indent
done

step "The host's routes to the pods"
{ ip -4 route; ip -6 route show root fd00:244::/48; } | indent

for family in -4 -6; do
  step "pod-a pings pod-b over IPv${family#-}"
  nsenter --net=/run/netns/pod-a ping -n -c 3 -i 0.2 -w 5 "$(address pod-b $family)" | grep -E 'bytes from|packets' | indent
done

step "DEL pod-a and pod-b"
cni DEL pod-a
cni DEL pod-b
left=$(ip -oneline link show type veth; ip -4 route)
[ -z "$left" ] || { echo "left behind: $left" >&2; exit 1; }
echo "No link or route is left." | indent
