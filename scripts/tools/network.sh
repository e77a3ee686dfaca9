# shellcheck shell=bash
# What making and inspecting network namespaces needs.

provide unshare 'have unshare && have nsenter' 'from_apt util-linux'
provide ip 'ip -json link show lo && have tc' 'from_apt iproute2'
provide ping 'have ping' 'from_apt iputils-ping'
provide ethtool 'have ethtool' 'from_apt ethtool'
