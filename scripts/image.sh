#!/usr/bin/env bash
# Builds dist/tortie-image.tar from what `make dist` left, with Docker or else buildah. Neither needs a registry.
# IMAGE overrides the name, which is otherwise the one in the manifests.
set -euo pipefail
cd "$(dirname "$0")/.."

image=${IMAGE:-$(sed -n '/^ *image: /{s/.*"\(.*\)"/\1/p;q}' deploy/tortie.yaml)}
work=$(mktemp -d)
trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT

if docker info >/dev/null 2>&1 && docker buildx version >/dev/null 2>&1; then
  docker buildx build --load --provenance=false --target prebuilt --tag "$image" .
  docker save --output "$work/image.tar" "$image"
else
  buildah=(buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs)
  # Left to itself, buildah puts a lock file in this machine's /etc/cni/net.d.
  "${buildah[@]}" build --quiet --isolation chroot --cni-config-dir "$work/cni" --pull=never --timestamp 0 \
    --target prebuilt --tag "$image" . >/dev/null
  "${buildah[@]}" push --quiet "$image" "docker-archive:$work/image.tar:$image"
fi
mv "$work/image.tar" dist/tortie-image.tar
echo "dist/tortie-image.tar holds $image: $(gzip -c dist/tortie-image.tar | wc -c) bytes compressed"
