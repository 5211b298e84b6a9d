#!/usr/bin/env bash
# Builds Kueue once. Prints the path of the program, and then the directory of its CRDs.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

readonly MODULE=$ROOT/tools/kueue
DIRECTORY=$WARMSET_CACHE/kueue-$(digest "$MODULE"/go.*)
readonly DIRECTORY

compile() {
  build_go_tools "$MODULE" "$DIRECTORY"
  cp -r --no-preserve=mode "$(go -C "$MODULE" list -m -f '{{.Dir}}' sigs.k8s.io/kueue)/config/components/crd/bases" \
    "$DIRECTORY/crds"
}

once "$DIRECTORY" compile
printf '%s\n' "$DIRECTORY"/{kueue,crds}
