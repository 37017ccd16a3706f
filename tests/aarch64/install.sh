#!/usr/bin/env bash
# Usage: tests/aarch64/install.sh FOLDER
# Unpacks into FOLDER what the cross builds and the emulators need, each only if it is not there yet.
# It installs nothing on the system. It needs Debian's apt and micromamba, and run.sh needs Debian's
# qemu-user, qemu-system-arm, gcc-aarch64-linux-gnu, e2fsprogs and jq.
#   rust/    Debian's rustc-web, with its standard library for Linux on aarch64
#   root/    a small Debian for arm64, with a kernel and compilers
#   darwin/  conda-forge's Rust, with the standard library for macOS on aarch64
set -euo pipefail
mkdir -p "$1"
cd "$1"

# Usage: unpack FOLDER ARCHITECTURE STATUS PACKAGE...
# Unpacks the packages, and those that they need and that dpkg's file STATUS does not list.
unpack() {
    local folder=$PWD/$1 state=$PWD/apt-$2 architecture=$2 status=$3 package
    shift 3
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$folder"
    local apt=(apt-get -qq -y -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$status" -o "Dir::Cache=$state"
        -o Debug::NoLocking=true -o APT::Sandbox::User=root)
    # A source that is not Debian's may have nothing for this architecture.
    "${apt[@]}" update || true
    if [ "$status" = none ]; then
        (cd "$state/archives" && "${apt[@]}" -o Dir::State::status=/dev/null download "$@")
    else
        "${apt[@]}" install --download-only --no-install-recommends "$@"
    fi
    for package in "$state"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$folder"
        rm "$package"
    done
}

if [ ! -e rust/rustc ]; then
    unpack rust amd64 /var/lib/dpkg/status rustc-web
    unpack rust arm64 none libstd-rust-web-dev
    # dash would drop the variables that cargo names after our tools, which have hyphens.
    cat >rust/rustc <<END
#!/bin/bash
LD_LIBRARY_PATH="$PWD/rust/usr/lib:$PWD/rust/usr/lib/x86_64-linux-gnu" exec "$PWD/rust/usr/bin/rustc" --sysroot "$PWD/rust/usr" "\$@"
END
    chmod +x rust/rustc
fi

if [ ! -e root/unpacked ]; then
    mkdir -p root/usr/{bin,sbin,lib} root/{proc,sys,dev,tmp,root}
    for folder in bin sbin lib; do ln -sfn "usr/$folder" "root/$folder"; done
    unpack root arm64 /dev/null base-passwd bash binutils bsdutils busybox coreutils dash diffutils findutils g++ grep \
        gzip jq libc-bin libc6-dev linux-image-cloud-arm64 linux-perf mawk procps sed util-linux
    ln -sf gcc root/usr/bin/cc
    ln -sf g++ root/usr/bin/c++
    ln -sf mawk root/usr/bin/awk
    cp root/usr/share/base-passwd/passwd.master root/etc/passwd
    touch root/unpacked
fi

[ -x darwin/bin/cargo ] ||
    micromamba create -q -y -p "$PWD/darwin" -c conda-forge rust=1.96 rust-std-aarch64-apple-darwin=1.96
