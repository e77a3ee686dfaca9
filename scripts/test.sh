#!/usr/bin/env bash
# Runs every test, which must be built already. Cargo would run one suite after another, but a cluster spends most of
# its time waiting for kubelets, so the suites that time nothing run beside it. The linters run beside the others.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

skips=()
[ -n "${TORTIE_TEST_FULL:-}" ] || mapfile -t skips < <(sed -n 's/^[a-z]/--skip=&/p' tests/slow.txt)
cargo_test() { cargo test --locked --workspace --no-fail-fast "$@" -- "${skips[@]}"; }

beside=(--lib --bins)
alone=()
for path in */tests/*/main.rs */tests/*.rs; do
  suite=${path#*/tests/}
  suite=${suite%%[/.]*}
  case $suite in
    cluster) ;;
    migrations) [ -z "${TORTIE_TEST_FULL:-}" ] || alone+=(--test "$suite") ;;
    # These hold calls to their deadlines.
    bursts | command | faults | plugin | stores) alone+=(--test "$suite") ;;
    *) beside+=(--test "$suite") ;;
  esac
done

log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0
# A pipeline, since a job in the background would not hear Ctrl-C.
cargo_test --test cluster >"$log" 2>&1 | cargo_test "${beside[@]}" || status=1
cat "$log"
cargo_test --doc || status=1
nice -n 19 make lint >"$log" 2>&1 | cargo_test "${alone[@]}" || status=1
cat "$log"
exit $status
