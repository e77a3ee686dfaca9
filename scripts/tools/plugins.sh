# shellcheck shell=bash
# The reference CNI plugins, static, in .tools/cni. Never the host's: tests and the benchmark rely on this version.

PLUGINS_VERSION=v1.9.1
PLUGINS=(main/ptp main/bridge main/macvlan main/loopback ipam/host-local ipam/static meta/portmap meta/bandwidth meta/tuning)

have_plugins() {
  local plugin
  [ "$(cat "$TOOLS/cni.version")" = $PLUGINS_VERSION ] || return
  for plugin in "${PLUGINS[@]}"; do [ -x "$TOOLS/cni/${plugin#*/}" ] || return; done
}

from_go_module() {
  local packages=("${PLUGINS[@]/#/github.com/containernetworking/plugins/plugins/}")
  from_go "$TOOLS/cni" "${packages[@]/%/@$PLUGINS_VERSION}" && echo $PLUGINS_VERSION >"$TOOLS/cni.version"
}

from_plugins_release() {
  local archive=cni-plugins-linux-$ARCH-$PLUGINS_VERSION.tgz sum
  sum=$(by_arch b98f74a0f8522f0a83867178729c1aa70f2158f90c45a2ca8fa791db1c76b303 \
    56171987d3947707c3563db2f4001bccaf50fd63468611b9f3cbecb1375ee7ec)
  download "https://github.com/containernetworking/plugins/releases/download/$PLUGINS_VERSION/$archive" "$sum" "$TOOLS/$archive" &&
    tar -C "$TOOLS/cni" -xf "$TOOLS/$archive" "${PLUGINS[@]/#*\//./}" && rm "$TOOLS/$archive" &&
    echo $PLUGINS_VERSION >"$TOOLS/cni.version"
}

provide 'the reference plugins' have_plugins from_go_module from_plugins_release
