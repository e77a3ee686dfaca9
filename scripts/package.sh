#!/usr/bin/env bash
# Adds the reference plugins to dist/bin, then makes the release archive and the image's file tree from it.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${TARGET:-}" ] && [ "${TARGET%%-*}" != "$(uname -m)" ]; then
  echo "not packaging $TARGET: the reference plugins are built for this machine only" >&2
  exit
fi

reference=(bandwidth host-local loopback portmap tuning)
on_nodes=(install-cni tortie tortie-ipam calico calico-ipam "${reference[@]}")
in_image_only=(tortie-node tortiectl kubectl-tortie)

for plugin in "${reference[@]}"; do
  cp --remove-destination ".tools/cni/$plugin" dist/bin/
done

root=dist/image-root
rm -rf $root
mkdir -p $root/opt/cni/bin $root/usr/local/bin $root/licenses
cp -P "${on_nodes[@]/#/dist/bin/}" $root/opt/cni/bin/
cp -P "${in_image_only[@]/#/dist/bin/}" $root/usr/local/bin/
cp LICENSE deploy/NOTICE $root/licenses/
# The commands that Calico's manifests run, today and before v3.16.
ln -s install-cni $root/opt/cni/bin/install
ln -s opt/cni/bin/install-cni $root/install-cni.sh
chmod -R u=rwX,go=rX $root

version=$(dist/bin/install-cni --version)
name=tortie-${version##* }-linux-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/$name"
cp -P dist/bin/* LICENSE deploy/NOTICE "$stage/$name/"
(cd "$stage/$name" && sha256sum -- * >../SHA256SUMS && mv ../SHA256SUMS .)
tar -C "$stage" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX -cf - "$name" |
  gzip -n >"dist/$name.tar.gz"
(cd dist && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
