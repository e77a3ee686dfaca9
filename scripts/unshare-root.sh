#!/usr/bin/env bash
# Runs a command as root: directly if we are root, otherwise as the root of a new user namespace.
set -euo pipefail

[ "$(id -u)" != 0 ] || exec "$@"

if ! why=$(unshare --map-root-user --net --mount ip link add name probe type veth 2>&1); then
  cat >&2 <<TEXT
This needs to create network namespaces and veth pairs, which the kernel refused: $why
Run it as root, or allow unprivileged user namespaces with whichever of these your system has:
  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  sudo sysctl kernel.unprivileged_userns_clone=1
  sudo sysctl user.max_user_namespaces=10000
TEXT
  exit 1
fi
exec unshare --map-root-user "$@"
