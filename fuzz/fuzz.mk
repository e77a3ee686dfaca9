# Fuzzing, which is no part of `make test`. See docs/testing.md.

FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))
FUZZ_SECONDS ?= 60
# The parsers have no unsafe code, so a sanitizer would only slow them.
FUZZ_BUILD := --dev --sanitizer none
FUZZ_RUN := -dict=fuzz/dictionary -max_total_time=$(FUZZ_SECONDS) -timeout=10 -print_final_stats=1

.PHONY: fuzz
fuzz:
	scripts/tools.sh build fuzz
	@# Fuzz with the versions that we ship.
	cp Cargo.lock fuzz/Cargo.lock
	for target in $(FUZZ_TARGETS); do \
		mkdir -p fuzz/corpus/$$target && \
		rustup run nightly cargo fuzz run $(FUZZ_BUILD) $$target fuzz/corpus/$$target fuzz/seeds/$$target -- $(FUZZ_RUN) || exit; \
	done
