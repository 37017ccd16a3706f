# The dependencies are built once, with optimization, for the tools, the tests and the benchmarks.
CARGO ?= cargo
LOCKED ?= --locked
PREFIX ?= $(HOME)/.local
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BIN := $(TARGET)/release
# `make WASM=no` leaves out the tools that need wasmtime, which is most of the time of a first build.
FEATURES := $(if $(filter no,$(WASM)),--no-default-features)
TOOLS_BUILD := --release $(LOCKED) $(FEATURES) -p profpipe
# The tools' package is named too, so that the dependencies have the same features and are built once.
TESTS := $(TOOLS_BUILD) -p profpipe-tests
EVERYTHING := --release $(LOCKED) $(FEATURES) --workspace $(if $(FEATURES),--exclude profpipe-wasm)
CRATES := profpipe profpipe-tests $(addprefix profpipe-,$(notdir $(patsubst %/Cargo.toml,%,$(wildcard common/*/Cargo.toml common/*/*/Cargo.toml))))
QUICK_SETTINGS := opt-level=0 incremental=true codegen-units=256 debug-assertions=true overflow-checks=true
QUICK_BIN := $(TARGET)/quick/release
TOOLS := $(filter-out $(if $(FEATURES),wasm-%),$(notdir $(wildcard tools/*)))
PRELOAD := common/record/preload/src/lib.rs
SCRIPTS := .ci/run fixtures/moonbit/moon .ci/licences $(wildcard tests/*.sh tests/*/*.sh)
export PATH := $(BIN):$(PATH)
SHELL := bash
.SHELLFLAGS := -eo pipefail -c

.PHONY: build demo quick quick-build quick-unit quick-peers check test test-slow test-peers test-moonbit test-aarch64 test-spark fuzz lint man bench install uninstall dist need-data

build:
	$(CARGO) build $(TOOLS_BUILD)

# Only three tools, and without optimization, so that a first run takes about a minute.
demo: PATH := $(TARGET)/demo:$(PATH)
demo:
	$(CARGO) build --profile demo --locked --no-default-features -p profpipe \
	    --bin perf-import --bin demangle --bin pprof-top
	perf-import fixtures/perf/json.perf.gz | demangle | pprof-top -n 10

test test-slow test-peers test-moonbit test-spark bench: export PROFPIPE_TEST_BIN = $(BIN)

# The tool tests run the binaries that users get. Unit tests have the checks of the quick build.
test: build quick-unit
	$(CARGO) test $(TESTS) --test tools

# The mutations run on the quick build, where an overflow is a failure and not a wrong number.
test-slow: build quick-build
	$(CARGO) test $(TESTS) --test slow -- bombs
	PROFPIPE_TEST_BIN=$(QUICK_BIN) $(CARGO) test $(TESTS) --test slow -- mutations

PEERS := go pprof perf-6.12 playwright-core mimalloc.o node speedscope devtools profiler-cli tsc express asc jco sql.js zig python3.12 tsx vitest deno tiktoken resvg-wasm twiggy wasm-objdump promtool
test-peers: need-data build
	tests/install-peers.sh $(PEERS)
	$(CARGO) test $(TESTS) --test peers -- --show-output $(ONLY)

# The quick build has our own crates unoptimized, incremental, and with overflow checks and debug
# assertions. It shares the optimized dependencies of `make build`, but has its own folder of tools.
QUICK_CARGO = CARGO_BUILD_BUILD_DIR=$(TARGET) CARGO_TARGET_DIR=$(TARGET)/quick $(CARGO) --config $(TARGET)/quick.toml
quick quick-peers: export PROFPIPE_TEST_BIN = $(QUICK_BIN)

quick-build quick-unit check: $(TARGET)/quick.toml

$(TARGET)/quick.toml: Makefile Cargo.toml
	@mkdir -p $(@D)
	@for crate in $(CRATES); do printf '%s\n' "[profile.release.package.$$crate]" $(QUICK_SETTINGS); done > $@

quick-build:
	$(QUICK_CARGO) build $(TOOLS_BUILD)

# `make quick ONLY=pprof-top` runs the tool tests with that word in their name.
quick: quick-build
	$(QUICK_CARGO) test $(TESTS) --test tools -- $(subst -,_,$(ONLY))

# Only the tools that have unit tests are compiled for them.
UNIT_TESTED = $(filter $(TOOLS),$(sort $(shell grep -rl 'cfg(test)' tools | cut -d/ -f2)))
quick-unit:
	$(QUICK_CARGO) test $(EVERYTHING) --lib $(addprefix --bin ,$(UNIT_TESTED)) -- $(if $(SHOW),--show-output) $(subst -,_,$(ONLY))

quick-peers: need-data quick-build
	tests/install-peers.sh $(PEERS)
	$(QUICK_CARGO) test $(TESTS) --test peers -- $(subst -,_,$(ONLY))

check:
	$(CARGO) clippy --config $(TARGET)/quick.toml $(EVERYTHING) --all-targets -- -D warnings

test-moonbit: need-data build
	tests/install-peers.sh node moonc-may moonc-new
	$(CARGO) test $(TESTS) --test moonbit -- $(ONLY)

test-aarch64:
	tests/aarch64/install.sh $(TARGET)/aarch64
	tests/aarch64/run.sh $(TARGET)/aarch64

test-spark: build
	tests/install-peers.sh spark-submit
	$(CARGO) test $(TESTS) --test spark

# Each target runs for this long. `make fuzz ONLY=trace` runs one.
FUZZ_SECONDS ?= 120
fuzz:
	tests/fuzz/run.sh $(FUZZ_SECONDS) $(ONLY)

# `make bench ONLY=pprof-top` runs the cases with that word in their title, each for up to BENCH_SECONDS.
# Two peers are slow to build, so they are installed only for cases that may need them.
SLOW_PEERS = $(if $(ONLY),$(filter moon-pprof v8-heap-parser,$(ONLY)),moon-pprof v8-heap-parser)
bench: need-data build
	tests/install-peers.sh go pprof inferno-collapse-perf node playwright-core twiggy $(SLOW_PEERS)
	$(CARGO) bench $(filter-out --release,$(TESTS)) --bench bench -- $(ONLY)

need-data:
	@test -d "$(PROFPIPE_DATA)" || { echo "set PROFPIPE_DATA to the data folder" >&2; exit 2; }

# The release profile lets the checks share macros, build scripts and compiled C with `make build`.
lint: check
	$(CARGO) fmt --all --check
	$(CARGO) check --release --locked --no-default-features -p profpipe
	for library in $(PRELOAD) common/record/marks/src/lib.rs; do \
	    clippy-driver $$library --edition 2024 --cfg preloaded --crate-type cdylib -C panic=abort --emit metadata \
	        --out-dir $(TARGET)/lint -D warnings -D clippy::undocumented_unsafe_blocks || exit; \
	done
	shellcheck $(SCRIPTS)
	tests/install-peers.sh oxlint tsc
	target/peers/bin/oxlint --deny-warnings common fixtures tools tests
	target/peers/bin/tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --target es2022 --module node16 \
	    --typeRoots target/peers/node_modules/@types --types node $(wildcard common/*/*/*.cjs common/record/wasm/src/*/*.cjs tools/*/*.cjs tools/*/*/*.cjs tools/*/*.js)
	target/peers/bin/tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --target es2022 --module node16 tools/pprof-html/page/main.mjs
	mandoc -Tlint -Werror man/*.[157]

# Brings each tool's synopsis and options up to date in its Markdown, and then writes all roff pages.
# A page that has not changed is not touched, since its tool would be built again.
man: quick-build
	$(QUICK_CARGO) build $(TESTS) --example to-roff
	@for tool in $(TOOLS); do \
	    $(QUICK_BIN)/$$tool --generate markdown < man/$$tool.md > $(QUICK_BIN)/page.md; \
	    cmp -s $(QUICK_BIN)/page.md man/$$tool.md || cp $(QUICK_BIN)/page.md man/$$tool.md; \
	done
	@for page in man/*.md; do \
	    section=$$(sed -n '1s/.*(\(.\))$$/\1/p' $$page); \
	    $(QUICK_BIN)/examples/to-roff < $$page > $(QUICK_BIN)/page.roff; \
	    cmp -s $(QUICK_BIN)/page.roff $${page%.md}.$$section || cp $(QUICK_BIN)/page.roff $${page%.md}.$$section; \
	done

ROOT = $(DESTDIR)$(PREFIX)
DOC := share/doc/profpipe
COMPLETIONS := $(BIN)/completions
# Each installed file, as source:destination.
INSTALLED = $(foreach tool,$(TOOLS),$(BIN)/$(tool):bin/$(tool) \
	$(COMPLETIONS)/$(tool).bash:share/bash-completion/completions/$(tool) \
	$(COMPLETIONS)/_$(tool):share/zsh/site-functions/_$(tool) \
	$(COMPLETIONS)/$(tool).fish:share/fish/vendor_completions.d/$(tool).fish) \
	$(foreach page,$(wildcard man/*.[157]),$(page):share/man/man$(subst .,,$(suffix $(page)))/$(notdir $(page))) \
	$(foreach file,$(wildcard common/spans/moonbit/*),$(file):$(DOC)/moonbit-spans/$(notdir $(file))) \
	$(foreach file,README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT $(BIN)/LICENSES-OF-DEPENDENCIES,$(file):$(DOC)/$(notdir $(file)))

install: build
	CARGO="$(CARGO)" .ci/licences $(FEATURES) > $(BIN)/LICENSES-OF-DEPENDENCIES
	@mkdir -p $(COMPLETIONS); for tool in $(TOOLS); do \
	    $$tool --generate bash > $(COMPLETIONS)/$$tool.bash; \
	    $$tool --generate zsh > $(COMPLETIONS)/_$$tool; \
	    $$tool --generate fish > $(COMPLETIONS)/$$tool.fish; \
	done
	@for pair in $(INSTALLED); do \
	    to="$(ROOT)/$${pair#*:}"; mkdir -p "$${to%/*}"; rm -f "$$to"; cp "$${pair%:*}" "$$to"; \
	done

uninstall:
	@for pair in $(INSTALLED); do rm -f "$(ROOT)/$${pair#*:}"; done
	@rmdir "$(ROOT)/$(DOC)/moonbit-spans" "$(ROOT)/$(DOC)" 2>/dev/null || true

# A tarball with the layout of PREFIX. Unpack it anywhere, and put its bin/ on the path.
DIST = profpipe-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell uname -m)-$(shell uname -s | tr A-Z a-z)
dist:
	rm -rf $(TARGET)/dist
	$(MAKE) install DESTDIR= PREFIX=$(TARGET)/dist/$(DIST)
	tar -C $(TARGET)/dist -czf $(TARGET)/dist/$(DIST).tar.gz $(DIST)
	@echo $(abspath $(TARGET)/dist/$(DIST).tar.gz)
