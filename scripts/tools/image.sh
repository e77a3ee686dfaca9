# shellcheck shell=bash
# Something to build the image with.

provide buildah 'have buildah || { docker info && docker buildx version; }' 'from_apt buildah' 'from_conda buildah=1.43.0 buildah'
