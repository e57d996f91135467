#!/bin/sh
# Makes sure of the system's part of the toolchain.
#
#     install_system.sh [build] [lint] [python] [solver] [browser] [aarch64] [bundle]
#
# On Debian it installs what is missing. Elsewhere it says what to install.
set -eu

packages=
advice=

has() { command -v "$1" >/dev/null 2>&1; }

fail() {
    printf 'error: %b\n' "$1" >&2
    exit 1
}

need() {
    packages="$packages $1"
    advice="$advice\n  - $2"
}

# Debian ships llvm-config apart from the development files, so its presence is not enough.
has_llvm() {
    for config in ${LLVM_SYS_221_PREFIX:+"$LLVM_SYS_221_PREFIX/bin/llvm-config"} llvm-config-22 llvm-config; do
        case $("$config" --version 2>/dev/null) in
        22.*) [ -f "$("$config" --includedir)/llvm-c/Core.h" ] && return 0 ;;
        esac
    done
    return 1
}

has_library() { echo 'int main() {}' | cc -x c - -o /dev/null "-l$1" 2>/dev/null; }

has_python() {
    "${PYTHON:-python3}" -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_missing() {
    for part; do
        case $part in
        build)
            has cargo || fail "install Rust 1.95 or later with rustup, and put cargo on PATH"
            has cc && has c++ || need build-essential "C and C++ compilers, as cc and c++"
            has_llvm || need llvm-22-dev "LLVM 22 with its headers: llvm-config-22 on PATH, or set LLVM_SYS_221_PREFIX"
            has_library zstd && has_library z || need "libzstd-dev zlib1g-dev" "the development files of zstd and zlib"
            ;;
        lint)
            { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 ||
                rustup component add rustfmt clippy || fail "install rustfmt and clippy"
            ;;
        python) has_python || need python3-venv "Python 3.11 or later with venv and pip: python3, or set PYTHON" ;;
        browser) has chromium || need chromium "Chromium, as chromium on PATH" ;;
        aarch64)
            has qemu-aarch64 || need qemu-user "qemu-user, as qemu-aarch64 on PATH"
            has aarch64-linux-gnu-gcc ||
                need "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" "GCC and the C library for aarch64-linux-gnu"
            ;;
        bundle) has xz || need xz-utils "xz" ;;
        solver) has z3 || need z3 "Z3, as z3 on PATH" ;;
        *) fail "unknown part '$part'; choose from build, lint, python, solver, browser, bundle and aarch64" ;;
        esac
    done
}

find_missing "$@"
[ -n "$packages" ] || exit 0
grep -qsx 'ID=debian' /etc/os-release || fail "please install:$advice"

sudo=
if [ "$(id -u)" != 0 ]; then
    has sudo || fail "as root, run: apt-get update && apt-get install$packages"
    sudo=sudo
fi
# llvm-22-dev is not in the package lists that a new machine comes with.
$sudo apt-get update
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $packages ||
    fail "please install:$advice"

packages=
advice=
find_missing "$@"
[ -z "$packages" ] || fail "still missing:$advice"
