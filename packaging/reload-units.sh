#!/bin/sh
# Mounts are not restarted, since that would break their open files. Each runs the release that it
# began with until it is stopped.
set -e
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
  systemctl --system daemon-reload || true
fi
