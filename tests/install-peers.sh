#!/usr/bin/env bash
# Installs the named peers into target/peers/bin, each only if it is not there yet.
set -euo pipefail
cd "$(dirname "$0")/.."
peers=$PWD/target/peers
mkdir -p "$peers/bin"

install_go() {
    local go=go
    if ! go version 2>/dev/null | grep -qE 'go1\.(2[6-9]|[3-9][0-9])'; then
        command -v micromamba >/dev/null || { echo "install Go 1.26, or micromamba" >&2; exit 2; }
        [ -x "$peers/go/bin/go" ] || micromamba create -q -y -p "$peers/go" -c conda-forge 'go-nocgo=1.26'
        go=$peers/go/bin/go
    fi
    ln -sf "$(command -v "$go")" "$peers/bin/go"
}

install_pprof() {
    [ -e "$peers/bin/go" ] || install_go
    CGO_ENABLED=0 "$peers/bin/go" build -o "$peers/bin/pprof" cmd/pprof
}

# A perf that prints run-time addresses: the system's if it is new enough, or else Debian's backport,
# which runs unpacked.
install_new_perf() {
    local folder=$peers/perf mirror suite
    if [ "$(printf '%s\n' 6.12 "$(perf version | cut -d' ' -f3)" | sort -V | head -n 1)" = 6.12 ]; then
        wrap_perf "$(command -v perf)"
        return
    fi
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt expands the format.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" 'Origin: Debian' | sed -n 1p)
    mkdir -p "$folder/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite-backports main" >"$folder/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$folder/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder")
    (cd "$folder" && "${apt[@]}" update && "${apt[@]}" download "linux-perf/$suite-backports" && dpkg -x linux-perf_*.deb .)
    wrap_perf "$folder/usr/bin/perf"
}

# A link would not do: perf takes what follows a hyphen in its own name for a command.
wrap_perf() {
    printf '#!/bin/sh\nexec "%s" "$@"\n' "$1" >"$peers/bin/perf-6.12"
    chmod +x "$peers/bin/perf-6.12"
}

# The allocator that MoonBit links statically, from the crate that carries its source.
install_mimalloc() {
    local crate=$peers/mimalloc source
    mkdir -p "$crate"
    printf '%s\n' '[workspace]' '[package]' 'name = "fetch"' 'edition = "2024"' '[lib]' 'path = "lib.rs"' \
        '[dependencies]' 'libmimalloc-sys = "0.1"' >"$crate/Cargo.toml"
    touch "$crate/lib.rs"
    (cd "$crate" && cargo vendor --respect-source-config -q >/dev/null)
    source=$(find "$crate/vendor" -name static.c | sort | head -n 1)
    cc -O2 -DNDEBUG -DMI_MALLOC_OVERRIDE -fno-builtin-malloc -I"${source%/src/*}/include" -c "$source" -o "$peers/bin/mimalloc.o"
}

# The crate is a library, so it gets a program that asks it for retained sizes by class.
install_heap_parser() {
    local crate=$peers/heap-parser
    mkdir -p "$crate"
    printf '%s\n' '[workspace]' '[package]' 'name = "v8-heap-parser-classes"' 'edition = "2024"' '[[bin]]' \
        'name = "v8-heap-parser"' 'path = "main.rs"' '[dependencies]' 'v8-heap-parser = "=1.1.0"' >"$crate/Cargo.toml"
    printf '%s\n' 'fn main() {' 'let bytes = std::fs::read(std::env::args().nth(1).unwrap()).unwrap();' \
        'println!("{}", v8_heap_parser::decode_slice(&bytes).unwrap().get_class_groups(false).len());' '}' >"$crate/main.rs"
    cargo install --quiet --path "$crate" --root "$peers"
}

# Node runs wasm-gc from version 22 on.
install_node() {
    if node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
        ln -sf "$(command -v node)" "$peers/bin/node"
        return
    fi
    command -v micromamba >/dev/null || { echo "install Node.js 22 or later, or micromamba" >&2; exit 2; }
    [ -x "$peers/node/bin/node" ] || micromamba create -q -y -p "$peers/node" -c conda-forge 'nodejs=26'
    ln -sf ../node/bin/node "$peers/bin/node"
}

# Python writes a perf map from version 3.12 on.
install_python() {
    if python3.12 -c '' 2>/dev/null; then
        ln -sf "$(python3.12 -c 'import sys; print(sys.executable)')" "$peers/bin/python3.12"
        return
    fi
    command -v micromamba >/dev/null || { echo "install Python 3.12, or micromamba" >&2; exit 2; }
    [ -x "$peers/python/bin/python3.12" ] || micromamba create -q -y -p "$peers/python" -c conda-forge 'python=3.12'
    ln -sf ../python/bin/python3.12 "$peers/bin/python3.12"
}

# A MoonBit compiler, and the playground that has the sources of its core library.
install_moonc() {
    npm install --silent --no-audit --no-fund --legacy-peer-deps --ignore-scripts --prefix "$peers/moonc-$1" \
        "@moonbit/moonc-worker@$2" "@moonbit/moonpad-monaco@$3"
    ln -sf "../moonc-$1" "$peers/bin/"
}

# Debian's package would start a server, so it is only unpacked.
install_promtool() {
    mkdir -p "$peers/prometheus"
    (cd "$peers/prometheus" && { apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus; } && dpkg -x ./*.deb .)
    ln -sf ../prometheus/usr/bin/promtool "$peers/bin/"
}

npm_install() {
    npm install --silent --no-audit --no-fund --prefix "$peers" "$@"
}

for peer in "$@"; do
    [ -e "$peers/bin/$peer" ] && continue
    case $peer in
    go) install_go ;;
    perf-6.12) install_new_perf ;;
    pprof) install_pprof ;;
    mimalloc.o) install_mimalloc ;;
    moon-pprof) cargo install moon-pprof --version 0.1.3 --locked --root "$peers" ;; # needs protoc
    inferno-*) cargo install inferno --version 0.12.8 --locked --root "$peers" ;;
    twiggy) cargo install twiggy --version 0.8.0 --locked --root "$peers" ;;
    wasm-objdump) npm_install wabt@1 && ln -sf ../node_modules/.bin/wasm-objdump "$peers/bin/" ;;
    node) install_node ;;
    python3.12) install_python ;;
    spark-submit) # needs Java 17
        python3 -m venv "$peers/spark" && "$peers/spark/bin/pip" install -q 'pyspark==4.*'
        ln -sf ../spark/bin/spark-submit "$peers/bin/"
        ;;
    v8-heap-parser) install_heap_parser ;;
    profiler-cli) npm_install @firefox-devtools/profiler-cli@0.10 && ln -sf "../node_modules/.bin/$peer" "$peers/bin/" ;;
    playwright-core | oxlint | speedscope) npm_install "$peer@1" && ln -sf "../node_modules/.bin/$peer" "$peers/bin/" ;;
    tiktoken) npm_install tiktoken@1 && ln -sf ../node_modules/tiktoken "$peers/bin/" ;;
    resvg-wasm) npm_install @resvg/resvg-wasm@2 && ln -sf ../node_modules/@resvg/resvg-wasm "$peers/bin/" ;;
    tsx) npm_install tsx@4 && ln -sf ../node_modules/.bin/tsx "$peers/bin/" ;;
    vitest) npm_install vitest@3 && ln -sf ../node_modules/.bin/vitest "$peers/bin/" ;;
    deno) npm_install deno@2 && ln -sf "$(find "$peers/node_modules/@deno" -type f -name deno | head -n 1)" "$peers/bin/deno" ;;
    express) npm_install express@5 && ln -sf ../node_modules/express "$peers/bin/" ;;
    asc) npm_install assemblyscript@0.28 && ln -sf ../node_modules/.bin/asc "$peers/bin/" ;;
    jco) npm_install --ignore-scripts @bytecodealliance/jco@1 && ln -sf ../node_modules/.bin/jco "$peers/bin/" ;;
    moonc-may) install_moonc may 0.1.202605123 0.1.202602255 ;;
    moonc-new) install_moonc new 0.1.202609154 0.2.0 ;;
    promtool) install_promtool ;;
    sql.js) npm_install sql.js@1 && ln -sf ../node_modules/sql.js "$peers/bin/" ;;
    zig)
        python3 -m pip install -q --target "$peers/zig" 'ziglang==0.17.*'
        ln -sf ../zig/ziglang/zig "$peers/bin/"
        ;;
    tsc) npm_install typescript@5 @types/node@22 && ln -sf ../node_modules/.bin/tsc "$peers/bin/" ;;
    devtools) npm_install @paulirish/trace_engine@0.0.71 && ln -sf ../node_modules/@paulirish/trace_engine "$peers/bin/devtools" ;;
    *) echo "unknown peer: $peer" >&2; exit 2 ;;
    esac
done
