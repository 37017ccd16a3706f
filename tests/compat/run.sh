#!/usr/bin/env bash
# Usage: tests/compat/run.sh BIN
# Checks that what was written against the release still works:
#  1. The released tools are compiled against today's common/.
#  2. The released tool tests are run against today's binaries, which are in BIN.
# The tests in left-out.tsv are not run, and are listed with the reason.
set -euo pipefail
release=0d611bf
today=$(realpath "$1")
cd "$(dirname "$0")/../.."
root=$PWD cargo=${CARGO:-cargo}
old=$today/../compat

rm -rf "$old"
mkdir -p "$old"
git archive "$release" | tar -x -C "$old"
cd "$old"

# The released package becomes an outside user of today's crates.
rm -r common
sed -i -E -e "s|path = \"common/|path = \"$root/common/|" \
    -e '/^(default-)?members = /d' -e 's/^name = "profpipe"$/name = "profpipe-released"/' Cargo.toml
cp "$root/Cargo.lock" .
export CARGO_TARGET_DIR=$today/.. XDG_CACHE_HOME=$old/cache
echo "Compiling the released tools against today's libraries"
"$cargo" check --quiet --bins

echo "Running the released tests against today's tools"
skipped=()
while IFS=$'\t' read -r name reason; do
    echo "left out: $name: $reason"
    skipped+=(--skip "$name")
done <"$root/tests/compat/left-out.tsv"
sed -i "s|env!(\"CARGO_BIN_EXE_pprof-top\")|\"$today/pprof-top\"|" tests/support/mod.rs
# The tests become a package with only the crates that they use, so that wasmtime is not built again.
sed -i '/^\[dependencies\]$/,$d; /^build = /d' Cargo.toml
{
    printf '%s\n' '[features]' 'default = ["wasm"]' 'wasm = []' '[[test]]' 'name = "tools"' 'path = "tests/tools/main.rs"'
    echo '[dev-dependencies]'
    printf '%s.workspace = true\n' fastrand flate2 libc profpipe-spans profpipe-stream proptest serde_json tempfile
} >>Cargo.toml
"$cargo" test --release --test tools -- --exact "${skipped[@]}"
