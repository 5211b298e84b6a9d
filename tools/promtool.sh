#!/usr/bin/env bash
# Runs promtool, which conda-forge's Prometheus lacks. Debian's package of it would start a server,
# so it is unpacked and not installed.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

readonly DIRECTORY=$WARMSET_CACHE/promtool

unpack() (
  mkdir "$DIRECTORY"
  cd "$DIRECTORY"
  apt-get download -qq prometheus || { as_root apt-get update -qq && apt-get download -qq prometheus; }
  dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=3 ./usr/bin/promtool
  rm prometheus_*.deb
)

once "$DIRECTORY" unpack
exec "$DIRECTORY/promtool" "$@"
