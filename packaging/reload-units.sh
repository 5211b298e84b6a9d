#!/bin/sh
# Mounts are not restarted, because that would break their open files. Each mount keeps running its
# old version until it is stopped.
set -e
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
  systemctl --system daemon-reload || true
fi
