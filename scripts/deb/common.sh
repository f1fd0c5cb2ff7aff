#!/bin/sh
set -e
umask 022

PREFIX=/usr/lib/gpuwhy
SERVICES='gpuwhy gpuwhy-hub'
LOCAL=/etc/systemd/system # a unit here hides the package's
ENABLED=$LOCAL/multi-user.target.wants

systemd_runs() { [ -d /run/systemd/system ]; }

# Whether the service is another copy's, set up by `gpuwhy install`.
runs_another_copy() {
    [ -f "$LOCAL/$1.service" ] && ! grep -q '^ExecStart=/usr/bin/gpuwhy ' "$LOCAL/$1.service"
}

another_copy_runs() { runs_another_copy gpuwhy || runs_another_copy gpuwhy-hub; }

remove_bytecode() { find $PREFIX -name __pycache__ -prune -exec rm -rf {} +; }
