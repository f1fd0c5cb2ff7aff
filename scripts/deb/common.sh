#!/bin/sh
set -e
umask 022

PREFIX=/usr/lib/gpuwhy
LOCAL_UNIT=/etc/systemd/system/gpuwhy.service # hides the package's

systemd_runs() { [ -d /run/systemd/system ]; }

# Whether the service is another copy's, set up by `gpuwhy install`.
runs_another_copy() { [ -f $LOCAL_UNIT ] && ! grep -q '^ExecStart=/usr/bin/gpuwhy ' $LOCAL_UNIT; }

remove_bytecode() { find $PREFIX -name __pycache__ -prune -exec rm -rf {} +; }
