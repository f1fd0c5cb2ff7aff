#!/bin/sh
# Installs or upgrades gpuwhy on many nodes, 16 at a time. They need no internet access.
#
#   roll-out.sh WHEELS NODE...
#   LISTEN=:19473 roll-out.sh WHEELS NODE...
#
# Fill the folder WHEELS after `make wheel`, for the nodes' Python; on Arm, write aarch64:
#
#   pip download --dest WHEELS --only-binary :all: --python-version 3.10 \
#       --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 dist/gpuwhy-*.whl
#
# Each node needs ssh and sudo without a password, and /usr/bin/python3 with its venv module.
set -eu
if [ $# -lt 2 ] || [ ! -d "$1" ]; then
    echo "usage: [LISTEN=HOST:PORT] $0 WHEELS NODE..." >&2
    exit 2
fi
export WHEELS="$1"
shift

on_node='set -e
umask 022
wheels=$(mktemp -d)
trap "rm -r $wheels" EXIT
tar -xoC "$wheels"
/usr/bin/python3 -m venv /opt/gpuwhy
/opt/gpuwhy/bin/pip install -q --upgrade --no-index --find-links "$wheels" gpuwhy
/opt/gpuwhy/bin/gpuwhy install ${1:+--listen "$1"}'
export REMOTE="sudo -n sh -c '$on_node' sh '${LISTEN:-}'"

printf '%s\n' "$@" | xargs -P 16 -n 1 sh -c '
    if said=$(tar -cC "$WHEELS" . | ssh -o BatchMode=yes "$1" "$REMOTE" 2>&1); then
        echo "$1: running"
    else
        echo "$1: FAILED: $(echo "$said" | tail -n 1)"
        exit 1
    fi' sh
