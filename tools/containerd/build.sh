#!/usr/bin/env bash
# Builds containerd 2 and runc once, and prints their directory.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

readonly MODULE=$ROOT/tools/containerd
DIRECTORY=$WARMSET_CACHE/containerd-$(digest "$MODULE"/go.*)
readonly DIRECTORY

install_debian build containerd
# Part of runc is in C.
CGO_ENABLED=1 GOFLAGS=-tags=seccomp,no_btrfs,no_devmapper,no_zfs \
  once "$DIRECTORY" build_go_tools "$MODULE" "$DIRECTORY"
echo "$DIRECTORY"
