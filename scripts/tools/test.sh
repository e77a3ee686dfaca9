# shellcheck shell=bash
# Everything that `make test` needs.

use build network nft stores plugins cluster

provide iptables 'have iptables' 'from_apt iptables'
# Older releases have no gc and status commands.
provide cnitool 'cnitool help gc | grep "cnitool gc"' \
  "from_go ${TOOLS@Q}/bin github.com/containernetworking/cni/cnitool@v1.3.1"
