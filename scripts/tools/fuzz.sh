# shellcheck shell=bash
# What `make fuzz` needs.

provide 'a C++ compiler' 'have c++' 'from_apt g++'
provide 'nightly Rust (https://rustup.rs)' 'rustup run nightly rustc --version' \
  'have rustup && rustup toolchain install nightly --profile minimal'
provide cargo-fuzz 'cargo fuzz --version' 'from_cargo cargo-fuzz@0.13.2 --debug'
