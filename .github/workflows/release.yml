# Publishes the image, the binaries, the chart and the manifests when a tag such as v0.1.0 is pushed.
# The repository variable IMAGE_REGISTRY names the registry, which must accept the workflow's token, as GitHub's does.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the archive and the image
        run: IMAGE="localhost/tortie:${{ matrix.arch }}" make image
      - name: Check that the tag is the version
        run: |
          test "$(dist/bin/install-cni --version)" = "install-cni ${GITHUB_REF_NAME#v}"
          mv dist/tortie-image.tar "dist/image-${{ matrix.arch }}.tar"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/*.tar*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.IMAGE_REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Push one image for both architectures
        run: |
          image=${REGISTRY:?set the repository variable IMAGE_REGISTRY}/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "dist/image-$arch.tar"
            docker tag "localhost/tortie:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Point the chart and the manifests at that image
        run: |
          scripts/tools.sh helm
          export PATH=$PWD/.tools/bin:$PATH
          sed -i "s|registry: localhost|registry: $REGISTRY|; s|repository: tortie|repository: ${GITHUB_REPOSITORY,,}|" \
            deploy/chart/values.yaml
          scripts/manifests.sh release
          helm package deploy/chart --destination release
      - name: Create the release
        run: |
          cp dist/*.tar.gz deploy/crds.yaml release/
          (cd release && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes release/* SHA256SUMS
