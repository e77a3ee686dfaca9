#!/bin/sh
# Wraps rustc to link the plugin, and only the plugin, at a fixed address. It runs for milliseconds, of which
# relocating itself would be a good share.
if [ "${CARGO_BIN_NAME:-}" = tortie ]; then
  exec "$@" -C relocation-model=static
fi
exec "$@"
