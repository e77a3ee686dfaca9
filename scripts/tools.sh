#!/usr/bin/env bash
# Installs whatever a group of tools lacks: tools.sh GROUP...
# A group is a file in scripts/tools/. Programs land in .tools/bin and the reference CNI plugins in .tools/cni.
set -euo pipefail

ROOT=$(cd "$(dirname "$0")/.." && pwd)
TOOLS=$ROOT/.tools
PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin

case $(uname -m) in
  x86_64) ARCH=amd64 ;;
  aarch64) ARCH=arm64 ;;
  *) ARCH=$(uname -m) ;;
esac

have() { command -v "$1" >/dev/null; }

# at_least VERSION COMMAND...: the first version number that the command prints is VERSION or later.
at_least() {
  local found
  found=$("${@:2}" 2>/dev/null | grep -oE '[0-9]+\.[0-9]+(\.[0-9]+)?' | sed -n 1p) || return
  printf '%s\n' "$1" "$found" | sort -C -V
}

# provide NAME CHECK SOURCE...: runs each source in turn until the check passes. Check and sources are shell text.
provide() {
  local name=$1 check=$2 source log=$TOOLS/log/${1//[^a-zA-Z0-9-]/_}.log
  eval "$check" >/dev/null 2>&1 && return
  : >"$log"
  for source in "${@:3}"; do
    echo "installing $name: ${source%% *}" | tee -a "$log" >&2
    (eval "$source") </dev/null >>"$log" 2>&1 || continue
    hash -r
    eval "$check" >>"$log" 2>&1 && return
  done
  tail -n 15 "$log" >&2
  echo "could not install $name (see $log). Put it on PATH so that this passes, and run again: $check" >&2
  exit 1
}

# Each source below fails if its package manager is absent. `set -e` does not reach them, hence the && chains.

# link DIR PROGRAM...
link() {
  local program
  for program in "${@:2}"; do
    [ -x "$1/$program" ] && ln -sf "$1/$program" "$TOOLS/bin/" || return
  done
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else echo "needs root: $*" && have sudo && sudo "$@"; fi
}

# from_apt PACKAGE...: installs on the host, so it is only for packages that start no service.
from_apt() {
  have apt-get && as_root apt-get update &&
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
}

# from_deb PACKAGE PROGRAM...: unpacks one package without installing it, so none of its scripts or services run.
from_deb() {
  local dir=$TOOLS/deb/$1 program
  have apt-get && rm -rf "$dir" && mkdir -p "$dir" && cd "$dir" || return
  apt-get download "$1" || { as_root apt-get update && apt-get download "$1"; } || return
  dpkg -x ./*.deb . && rm ./*.deb || return
  for program in "${@:2}"; do
    link "$dir/usr/bin" "$program" || link "$dir/usr/sbin" "$program" || link "$dir/bin" "$program" || return
  done
}

# from_conda PACKAGE=VERSION PROGRAM...
from_conda() {
  local dir=$TOOLS/conda/$1
  dir=${dir//=/-}
  have micromamba || return
  [ -x "$dir/bin/$2" ] || micromamba create -y -q -p "$dir" --override-channels -c conda-forge "$1" || return
  link "$dir/bin" "${@:2}"
}

# from_go DIR PACKAGE@VERSION...: static and stripped. Go checks each module against its checksum database.
from_go() {
  use go && CGO_ENABLED=0 GOBIN=$1 go install -trimpath -ldflags '-s -w' "${@:2}"
}

# from_cargo CRATE@VERSION ARGUMENT...
from_cargo() { cargo install --root "$TOOLS" --no-track --force "$@"; }

# download URL CHECKSUM FILE: the checksum is a SHA-256 or a SHA-512.
download() {
  curl -fsSL --retry 3 --connect-timeout 20 -o "$3.part" "$1" &&
    echo "$2  $3.part" | "sha$((${#2} * 4))sum" -c && mv "$3.part" "$3"
}

# from_release URL CHECKSUM FOLDER PROGRAM...: a tar archive, with the programs in FOLDER.
from_release() {
  local dir=$TOOLS/release/${1##*/}
  if [ ! -d "$dir/$3" ]; then
    mkdir -p "$dir" && download "$1" "$2" "$dir/archive" && tar -C "$dir" -xf "$dir/archive" && rm "$dir/archive" || return
  fi
  link "$dir/$3" "${@:4}"
}

# by_arch AMD64 ARM64: prints the one for this machine.
by_arch() { if [ "$ARCH" = arm64 ]; then echo "$2"; else echo "$1"; fi; }

use() {
  local group
  for group in "$@"; do
    # shellcheck source=/dev/null
    . "$ROOT/scripts/tools/$group.sh"
  done
}

mkdir -p "$TOOLS/bin" "$TOOLS/cni" "$TOOLS/log"
exec 9>"$TOOLS/lock"
flock 9
use "$@"
