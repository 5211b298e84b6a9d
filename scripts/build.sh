#!/usr/bin/env bash
# build.sh VARIANT TARGET...: builds into build/ for `plain`, and otherwise into build-VARIANT/.
set -euo pipefail
cd "$(dirname "$0")/.."

directory=build-$1
case $1 in
  plain) directory=build option=-DWARMSET_SANITIZE= ;;
  tsan) option=-DWARMSET_SANITIZE=thread ;;
  asan) option=-DWARMSET_SANITIZE=address,undefined ;;
  separate) option=-DWARMSET_UNITY=OFF ;; # Each source file is a translation unit of its own.
  arm64)
    option=--toolchain=cmake/Arm64.cmake
    source scripts/env.sh
    source scripts/install.sh
    install_arm64_sysroot
    ;;
  *)
    echo "build.sh: '$1' is not plain, tsan, asan, separate or arm64" >&2
    exit 2
    ;;
esac
shift

[[ -e $directory/build.ninja ]] || cmake -S . -B "$directory" -G Ninja --log-level=WARNING "$option"
exec cmake --build "$directory" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
