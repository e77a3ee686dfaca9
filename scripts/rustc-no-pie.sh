#!/bin/sh
# Wraps rustc to link the plugin and the benchmark's floor, and nothing else, at a fixed address. They run for
# milliseconds, of which relocating themselves would be a good share.
if [ "${CARGO_BIN_NAME:-}" = tortie ] || [ "${CARGO_BIN_NAME:-}" = cni-floor ]; then
  exec "$@" -C relocation-model=static
fi
exec "$@"
