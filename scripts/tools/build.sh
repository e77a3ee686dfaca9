# shellcheck shell=bash
# What compiling needs.

from_rustup() {
  have rustup && rustup toolchain install "$1" --profile minimal --component clippy,rustfmt &&
    link "$(dirname "$(rustup which --toolchain "$1" cargo)")" "${@:2}"
}

# etcd-client imports descriptor.proto, which some distributions package apart from protoc.
protoc_works() {
  echo 'syntax = "proto3"; import "google/protobuf/descriptor.proto";' >"$TOOLS/probe.proto" &&
    protoc -I "$TOOLS" -o /dev/null "$TOOLS/probe.proto"
}

RUST_PROGRAMS='cargo rustc rustdoc cargo-clippy clippy-driver cargo-fmt rustfmt'

provide 'a C compiler' 'have cc' 'from_apt gcc libc6-dev'
provide 'Rust 1.95 (https://rustup.rs)' 'at_least 1.95 rustc --version' \
  "from_rustup 1.95.0 $RUST_PROGRAMS" \
  "from_conda rust=1.96 $RUST_PROGRAMS"
provide protoc protoc_works \
  'from_apt protobuf-compiler libprotobuf-dev' \
  "from_cargo protox@0.10.0 --features bin && ln -sf protox ${TOOLS@Q}/bin/protoc"
