#!/usr/bin/env bash
# Renders the plain manifests from the chart: manifests.sh FOLDER [HELM FLAG...]
set -euo pipefail
chart=$(dirname "$0")/../deploy/chart
folder=$1
flags=("${@:2}")

# render FILE PURPOSE [HELM FLAG...]
render() {
  local text
  text=$(helm template tortie "$chart" --namespace kube-system "${@:3}" "${flags[@]}")
  {
    echo "# $2"
    echo "# Rendered from the Helm chart by \`make manifests\`. See docs/install.md."
    grep -v -e '^# Source: ' -e '^ *$' <<<"$text"
  } >"$folder/$1"
}

mkdir -p "$folder"
render tortie.yaml 'Tortie, with the Kubernetes API as its datastore.'
render tortie-etcd.yaml 'Tortie, with etcd as its datastore. Set ETCD_ENDPOINTS below before you apply it.' \
  --set datastore=etcd --set 'etcd.endpoints={https://etcd.invalid:2379}'
render tortie-uninstall.yaml "Takes Tortie's files, routes, tunnels and rules off every node, in place of the DaemonSet that put them there." \
  --set uninstall=true --show-only templates/daemonset.yaml
