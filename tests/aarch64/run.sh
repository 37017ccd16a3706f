#!/usr/bin/env bash
# Usage: tests/aarch64/run.sh FOLDER [user [TEST...] | system | darwin]
# Builds the tools for aarch64 with what install.sh has put into FOLDER, and checks them in three parts:
#   user    The tool tests run under qemu-user, but for those of special-tests.txt.
#   system  Those run under qemu-system, on Debian's kernel, since they need a real one.
#   darwin  The build for macOS is checked, and must give no warning.
set -euo pipefail
shopt -s inherit_errexit
work=$(realpath "$1") part=${2:-all}
only=("${@:3}")
cd "$(dirname "$0")/../.."
target=aarch64-unknown-linux-gnu
bin=$work/build/$target/release
mapfile -t untimed < <(sed -n 's/^untimed //p' tests/aarch64/special-tests.txt)
mapfile -t timed < <(sed -n 's/^timed //p' tests/aarch64/special-tests.txt)
mapfile -t left_out < <(sed -n 's/^left-out //p' tests/aarch64/special-tests.txt)

# Prints the path of the tests' executable.
build() {
    local flags=(--release --locked --target "$target" --target-dir "$work/build" -p profpipe)
    export RUSTC=$work/rust/rustc CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    cargo build "${flags[@]}" >&2
    cargo test "${flags[@]}" -p profpipe-tests --test tools --no-run \
        --message-format json-render-diagnostics | jq -r 'select(.profile.test and .executable).executable'
}

# The kernel is not told how to run programs for aarch64, so a script stands in for each tool.
user() {
    local tool emulator=(qemu-aarch64 -cpu "max,pauth-impdef=on,sve=off" -L /usr/aarch64-linux-gnu)
    mkdir -p "$work/wrappers"
    for tool in tools/*; do
        tool=${tool#tools/}
        printf '#!/bin/bash\nexec %s -0 %s %q "$@"\n' "${emulator[*]}" "$tool" "$bin/$tool" >"$work/wrappers/$tool"
        chmod +x "$work/wrappers/$tool"
    done
    printf 'left out: %s\n' "${left_out[@]}"
    PROFPIPE_TEST_BIN=$work/wrappers "${emulator[@]}" "$tests" "${untimed[@]/#/--skip=}" "${timed[@]/#/--skip=}" \
        "${left_out[@]/#/--skip=}" "${only[@]}"
}

# Usage: machine NAME [OPTION...]
# Boots a machine with these options of QEMU, and runs the tests there with the arguments in /NAME.
# The kernel's command line has no room for those.
machine() {
    qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off -m 4G -nic none "${@:2}" \
        -display none -monitor none -serial stdio -no-reboot -kernel "$work"/root/boot/vmlinuz-* \
        -append "root=/dev/nvme0n1 rw rootwait init=/init quiet panic=-1 -- $1" \
        -drive "file=$work/disk.img,format=raw,if=none,id=disk,snapshot=on" -device nvme,serial=1,drive=disk \
        </dev/null | tee "$work/$1.log"
    grep -q "The tests ended with status 0\." "$work/$1.log"
}

# The machine's disk has the tests, the tools and the checkout at the paths that they have here.
system() {
    local disk=$work/disk
    rm -rf "$disk" "$disk.img"
    cp -al "$work/root" "$disk"
    mkdir -p "$disk$PWD" "$disk$bin" "$disk${tests%/*}" "$disk$work/build/$target/tmp"
    cp -r --parents common/spans/moonbit fixtures man tests tools "$disk$PWD"
    for tool in tools/* marked; do ln "$bin/${tool#tools/}" "$disk$bin"; done
    ln "$tests" "$disk$tests"
    cat >"$disk/init" <<END
#!/bin/bash
export PATH=/usr/bin:/usr/sbin HOME=/root PROFPIPE_TEST_BIN="$bin"
mount() { busybox mount "\$@"; }
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm; mount -t devpts devpts /dev/pts; mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd; ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
chmod 1777 /tmp; ldconfig; busybox ip link set lo up
mapfile -t arguments <"/\$1"
cd "$PWD" && setsid -w "$tests" --color never "\${arguments[@]}" </dev/null
echo "The tests ended with status \$?."
busybox poweroff -f
END
    chmod +x "$disk/init"
    printf '%s\n' "${timed[@]}" >"$disk/timed"
    printf '%s\n' "${timed[@]/#/--skip=}" "${left_out[@]/#/--skip=}" "${untimed[@]}" --test-threads=1 >"$disk/untimed"
    mke2fs -q -t ext4 -O ^has_journal -d "$disk" "$disk.img" 4G
    # Translating code takes long. So where time is measured, the clock counts instructions.
    machine timed -icount shift=0 >/dev/null &
    local status=0
    machine untimed -smp 2 || status=$?
    wait $! || status=$?
    cat "$work/timed.log"
    return $status
}

# Nothing is linked, so the C of our dependencies need not be compiled, and no SDK is needed.
darwin() {
    PATH=$work/darwin/bin:$PATH CARGO_TARGET_DIR=$work/build-darwin \
        CC_aarch64_apple_darwin=$PWD/tests/aarch64/no-compiler.sh AR_aarch64_apple_darwin=$PWD/tests/aarch64/no-compiler.sh \
        cargo check --locked --workspace --target aarch64-apple-darwin --message-format short 2>&1 | tee "$work/darwin.log"
    ! grep -q '\bwarning\b' "$work/darwin.log"
}

[ "$part" = darwin ] || tests=$(build)
if [ "$part" = all ]; then user; system; darwin; else "$part"; fi
