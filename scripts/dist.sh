#!/usr/bin/env bash
# Builds static binaries into dist/bin: dist.sh [PACKAGE...]. Each package has a binary of its name.
# TARGET names another Rust target, whose linker and C compiler the caller must have set up.
set -euo pipefail
cd "$(dirname "$0")/.."

target=${TARGET:-$(rustc --print host-tuple)}
built=${CARGO_TARGET_DIR:-target}/$target/release

# One set of flags for every package, so that cargo compiles each dependency once. --target keeps them from build scripts.
# Unwind tables are a twentieth of a binary, and serve nothing in one that is stripped and aborts on a panic.
export RUSTFLAGS="-C target-feature=+crt-static -C force-unwind-tables=no --remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
export RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/rustc-no-pie.sh

# One call, too: cargo picks a dependency's features for the packages at hand.
cargo build --locked --release --target "$target" "${@/#/--package=}"

mkdir -p dist/bin
binaries=("$@")
[[ " $* " != *" cni-conformance "* ]] || binaries+=(cni-floor)
for binary in "${binaries[@]}"; do
  # A rename, because the old binary may be running.
  cp "$built/$binary" "dist/bin/.$binary"
  mv "dist/bin/.$binary" "dist/bin/$binary"
done
for name in tortie-ipam calico calico-ipam; do
  [ ! -e dist/bin/tortie ] || ln -sf tortie "dist/bin/$name"
done
[ ! -e dist/bin/tortiectl ] || ln -sf tortiectl dist/bin/kubectl-tortie
