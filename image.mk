# The image, the manifests, and their part in the tests and the benchmark.

.PHONY: image manifests bench-sidecar lint-deploy

image: dist
	scripts/tools.sh image
	scripts/image.sh

manifests:
	scripts/tools.sh helm
	scripts/manifests.sh deploy

bench-sidecar: dist
	scripts/tools.sh network stores
	cargo build --locked --package tortie-tests --bin sidecar-bench
	TORTIE_BIN_DIR="$(DIST)" scripts/unshare-root.sh "$(DEBUG)/sidecar-bench"

lint-deploy:
	scripts/tools.sh lint helm actionlint
	helm lint --strict --quiet deploy/chart
	actionlint .github/workflows/*.yml

test: image
bench: bench-sidecar
lint: lint-deploy
