export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin

DIST_PACKAGES := tortie install-cni tortie-node tortiectl cni-conformance
DIST := $(CURDIR)/dist/bin
DEBUG := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)/debug
# Most tests wait on the kernel or a server, so more of them than there are cores can run at once.
export RUST_TEST_THREADS ?= 4

.PHONY: demo test test-full dist bench bench-plugin bench-agent link-order lint
.NOTPARALLEL:

demo:
	@scripts/tools.sh build network
	@scripts/unshare-root.sh true
	cargo build --locked --package tortie
	@scripts/unshare-root.sh scripts/demo.sh "$(DEBUG)/tortie"

test: test-tools dist
	cargo test --locked --workspace --no-run
	scripts/unshare-root.sh scripts/demo.sh "$(DIST)/tortie"
	TORTIE_BIN_DIR="$(DIST)" scripts/unshare-root.sh scripts/test.sh

test-full: export TORTIE_TEST_FULL := 1
test-full: TEST_TOOLS := qemu
test-full: test

.PHONY: test-tools
test-tools:
	scripts/tools.sh test lint helm actionlint $(TEST_TOOLS)
	@scripts/unshare-root.sh true

dist:
	scripts/tools.sh build plugins
	scripts/dist.sh $(DIST_PACKAGES)
	scripts/package.sh

bench-plugin: export TORTIE_TEST_ETCD ?= etcd-recent
bench-plugin: dist image
	scripts/tools.sh test etcd-recent
	cargo build --locked --package tortie-tests --bin tortie-bench
	TORTIE_BIN_DIR="$(DIST)" scripts/unshare-root.sh "$(DEBUG)/tortie-bench" $(STORES)

bench-agent: dist
	scripts/tools.sh network nft stores plugins
	cargo build --locked --package tortie-tests --bin agent-bench
	TORTIE_BIN_DIR="$(DIST)" scripts/unshare-root.sh "$(DEBUG)/agent-bench" $(PARTS)

bench: bench-plugin bench-agent

link-order:
	scripts/tools.sh build test
	CARGO_PROFILE_RELEASE_STRIP=false scripts/dist.sh tortie tortie-node
	cargo build --locked --package tortie-tests --bin link-order
	TORTIE_BIN_DIR="$(DIST)" scripts/unshare-root.sh "$(DEBUG)/link-order" >dist/link-order.ld
	mv dist/link-order.ld plugin/

lint:
	scripts/tools.sh lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo check --locked --workspace
	find . \( -name target -o -name dist -o -name .tools -o -name .git \) -prune -o -name '*.sh' -print0 | xargs -0 shellcheck .ci/run

include image.mk
include fuzz/fuzz.mk
