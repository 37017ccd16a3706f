#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh SECONDS [TARGET...]
# Fuzzes each target of targets.tsv (name, command, seeds in fixtures/) with clang's libFuzzer.
# What it finds is left in target/fuzz/NAME/.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD seconds=$1
shift

host=$(rustc -vV | sed -n 's/^host: //p')
runtime=$(find "$(clang -print-resource-dir)" -name "libclang_rt.fuzzer_no_main-${host%%-*}.a" -o -name libclang_rt.fuzzer_no_main.a | head -n 1)
[ -n "$runtime" ] || { echo "install clang's runtime libraries, such as libclang-rt-dev" >&2; exit 2; }
flags="--cfg fuzzing -Copt-level=1 -Cdebug-assertions -Coverflow-checks -Cpasses=sancov-module"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=" -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS="$flags -Clink-arg=$runtime -Clink-arg=-lstdc++ -Clink-arg=-lc" \
    cargo build --release --locked --no-default-features -p profpipe --target "$host" --target-dir target/fuzz/build

# Each input is written to a file, and each run allocates large buffers. Both should stay in memory.
inputs=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$inputs"' EXIT
export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456

cd fixtures
status=0
while IFS=$'\t' read -r name command seeds; do
    [ $# = 0 ] || [[ " $* " = *" $name "* ]] || continue
    work=$root/target/fuzz/$name
    mkdir -p "$work/corpus"
    for seed in $seeds; do gzip -dcf "$seed" >"$work/corpus/${seed##*/}"; done
    if TMPDIR=$inputs PROFPIPE_FUZZ="$command" "$root/target/fuzz/build/$host/release/${command%% *}" "$work/corpus" \
        -max_total_time="$seconds" -timeout=10 -rss_limit_mb=1024 -close_fd_mask=3 -artifact_prefix="$work/" \
        2>"$work/log" </dev/null; then
        echo "$name: $(tail -n 1 "$work/log")"
    else
        echo "$name: FAILED; see $work/log"
        status=1
    fi
done <"$root/tests/fuzz/targets.tsv"
exit $status
