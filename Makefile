# Everything is built once, with optimization, and tests and benchmarks share that build.
CARGO ?= cargo
PREFIX ?= $(HOME)/.local
BIN := $(abspath $(or $(CARGO_TARGET_DIR),target))/release
TOOLS := $(notdir $(wildcard tools/*))
PRELOAD := tools/native-alloc/preload/lib.rs
SCRIPTS := .ci/run fixtures/moonbit/moon $(wildcard tests/*.sh)
export PATH := $(BIN):$(PATH)
SHELL := bash
.SHELLFLAGS := -eo pipefail -c

.PHONY: build demo test test-peers lint man bench install uninstall need-data

build:
	$(CARGO) build --release --locked

demo: build
	perf-import fixtures/perf/json.perf.gz | demangle | pprof-top -n 10

test:
	$(CARGO) test --release --locked

test-peers: need-data
	tests/install-peers.sh pprof playwright-core mimalloc.o node speedscope devtools tsc
	$(CARGO) test --release --locked --test peers -- --show-output

# `make bench ONLY=pprof-top` runs the cases with that word in their title.
bench: need-data
	tests/install-peers.sh pprof inferno-collapse-perf moon-pprof node playwright-core v8-heap-parser
	$(CARGO) bench --locked --bench bench -- $(ONLY)

need-data:
	@test -d "$(PROFPIPE_DATA)" || { echo "set PROFPIPE_DATA to the data folder" >&2; exit 2; }

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --test peers -- -D warnings
	$(CARGO) check --locked --no-default-features -p profpipe
	rustfmt --edition 2024 --check $(PRELOAD)
	clippy-driver $(PRELOAD) --edition 2024 --crate-type cdylib -C panic=abort --emit metadata \
	    --out-dir $(BIN)/../lint -D warnings -D clippy::undocumented_unsafe_blocks
	shellcheck $(SCRIPTS)
	tests/install-peers.sh oxlint tsc
	target/peers/bin/oxlint --deny-warnings common tools tests
	target/peers/bin/tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --target es2022 --module node16 \
	    --typeRoots target/peers/node_modules/@types --types node $(wildcard common/*/*.cjs tools/*/*.cjs)
	mandoc -Tlint -Werror man/*.[157]

man: build
	for tool in $(TOOLS); do \
	    $$tool --generate man > man/$$tool.1; \
	    $$tool --generate bash > man/completions/$$tool.bash; \
	    $$tool --generate zsh > man/completions/_$$tool; \
	    $$tool --generate fish > man/completions/$$tool.fish; \
	done

ROOT = $(DESTDIR)$(PREFIX)
# Each installed file, as source:destination.
INSTALLED = $(foreach tool,$(TOOLS),$(BIN)/$(tool):bin/$(tool) \
	man/completions/$(tool).bash:share/bash-completion/completions/$(tool) \
	man/completions/_$(tool):share/zsh/site-functions/_$(tool) \
	man/completions/$(tool).fish:share/fish/vendor_completions.d/$(tool).fish) \
	$(foreach page,$(wildcard man/*.[157]),$(page):share/man/man$(subst .,,$(suffix $(page)))/$(notdir $(page)))

install: build
	@for pair in $(INSTALLED); do \
	    to="$(ROOT)/$${pair#*:}"; mkdir -p "$${to%/*}"; rm -f "$$to"; cp "$${pair%:*}" "$$to"; \
	done

uninstall:
	@for pair in $(INSTALLED); do rm -f "$(ROOT)/$${pair#*:}"; done
