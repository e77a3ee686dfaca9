# shellcheck shell=bash

use build
provide 'clippy and rustfmt' 'cargo clippy --version && cargo fmt --version' \
  'rustup component add clippy rustfmt' \
  "from_conda rust=1.96 $RUST_PROGRAMS"

SHELLCHECK_SUM=$(by_arch 6c881ab0698e4e6ea235245f22832860544f17ba386442fe7e9d629f8cbedf87 \
  324a7e89de8fa2aed0d0c28f3dab59cf84c6d74264022c00c22af665ed1a09bb)
SHELLCHECK_URL=https://github.com/koalaman/shellcheck/releases/download/v0.10.0/shellcheck-v0.10.0.linux.$(uname -m).tar.xz
provide shellcheck 'at_least 0.9 shellcheck --version' \
  'from_deb shellcheck shellcheck' \
  'from_conda shellcheck=0.10.0 shellcheck' \
  "from_release $SHELLCHECK_URL $SHELLCHECK_SUM shellcheck-v0.10.0 shellcheck"
