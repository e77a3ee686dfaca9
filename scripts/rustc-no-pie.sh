#!/bin/sh
# Wraps rustc to link the plugin and the benchmark's floor, and nothing else, at a fixed address. They run for
# milliseconds, of which relocating themselves would be a good share. So would mapping code from all over the plugin.
case ${CARGO_BIN_NAME:-} in
  tortie) exec "$@" -C relocation-model=static -C "link-arg=-Wl,-T,$CARGO_MANIFEST_DIR/link-order.ld" ;;
  cni-floor) exec "$@" -C relocation-model=static ;;
esac
exec "$@"
