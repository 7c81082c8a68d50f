#!/bin/sh
# Get what a make target needs of the system, or say at once what is missing and how to get it.
# Usage: system_packages.sh python|test|boinc|windows
set -eu
PATH=$PATH:/usr/sbin:/sbin
missing=

program() { command -v "$1" >/dev/null || missing="$missing $2"; }
library() { ldconfig -p | grep -q "$1" || missing="$missing $2"; }
refuse() { printf '%s\n' "$@" >&2; exit 1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif [ -t 0 ]; then
        sudo "$@"
    else
        sudo --non-interactive "$@"
    fi
}

# Debian's and Ubuntu's names. Elsewhere this fails, and the message lists them.
install() {
    command -v apt-get >/dev/null || return 1
    [ "$(id -u)" = 0 ] || command -v sudo >/dev/null || return 1
    echo "Installing the system packages: $*"
    as_root true || return 1
    as_root apt-get update -qq || true  # One broken source need not stop the others.
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

install_missing() {
    [ -z "$missing" ] || install $missing || refuse \
        "These system packages are needed, and could not be installed:$missing" \
        "On Debian or Ubuntu, have root run: apt-get install$missing"
}

check_namespaces() {
    [ "$(id -u)" = 0 ] && own_user= || own_user=--map-root-user
    unshare $own_user --net --pid --fork --mount-proc true &&
        unshare --map-root-user --mount true || refuse \
        "The tests keep Ray and BOINC off the network with namespaces, which are forbidden here." \
        "On Ubuntu, have root run: sysctl kernel.apparmor_restrict_unprivileged_userns=0" \
        "In Docker, start the container with --privileged."
}

if [ "$1" = python ]; then
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        refuse "kinlore needs Python 3.11 or newer: make PYTHON=python3.11"
    "$python" -c 'import ensurepip' 2>/dev/null ||
        missing=" $("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
    install_missing
    exit
fi

[ "$(uname)" = Linux ] || refuse "The tests need Linux."
if [ "$1" = windows ]; then
    [ "$(uname -m)" = x86_64 ] || refuse "Wine needs an x86-64 processor."
    command -v micromamba >/dev/null || refuse "Install micromamba, which fetches Python for Windows."
    program wine "wine wine64"
    program x86_64-w64-mingw32-ld binutils-mingw-w64-x86-64
    install_missing
    exit
fi
program git git
program unshare util-linux
program mount mount
if [ "$1" = boinc ]; then
    command -v apt-get >/dev/null || refuse "This test runs Debian's BOINC client, so it needs apt."
    program setpriv util-linux
    program objdump binutils  # For PyInstaller. The client needs the libraries.
    library libcurl.so.4 libcurl4
    library libX11.so.6 libx11-6
    library libXext.so.6 libxext6
fi
install_missing
check_namespaces
if [ "$1" = test ] && ! command -v chromium >/dev/null; then
    install chromium || echo "Chromium could not be installed, so Playwright will fetch its own."
fi
