#!/usr/bin/env bash
# build.sh plain|tsan|asan TARGET...: builds into build/, build-tsan/ or build-asan/.
set -euo pipefail
cd "$(dirname "$0")/.."

case $1 in
  plain) folder=build sanitize= ;;
  tsan) folder=build-tsan sanitize=thread ;;
  asan) folder=build-asan sanitize=address,undefined ;;
esac
shift

[[ -e $folder/build.ninja ]] ||
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DWARMSET_SANITIZE="$sanitize"
exec cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
