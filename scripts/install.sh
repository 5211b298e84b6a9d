# shellcheck shell=bash
# Installs what tools/ lists, if it is missing. Sourced after env.sh.

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "run this as root, or install sudo: $*"
    sudo "$@"
  fi
}

# Includes what packages provide, so that Docker's containerd.io is not replaced by containerd.
installed_packages() {
  dpkg-query -W -f '${db:Status-Status},${Package},${Provides}\n' |
    sed -n 's/^installed,//p' | tr , '\n' | awk '{print $1}'
}

# install_debian GROUP...: the packages of each tools/debian-GROUP.txt.
install_debian() {
  local group lists=() missing
  for group; do lists+=("$ROOT/tools/debian-$group.txt"); done
  command -v dpkg-query >/dev/null || die "this needs Debian 12, for the packages in ${lists[*]}"
  mapfile -t missing < <(grep -hvxFf <(installed_packages) "${lists[@]}")
  ((${#missing[@]})) || return 0
  log "installing ${missing[*]}"
  as_root apt-get update -qq || log "some package lists are out of date; trying with those"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    --no-remove -o DPkg::Lock::Timeout=300 "${missing[@]}"
} >&2

# create_conda_prefix DIRECTORY LIST
create_conda_prefix() {
  local client output
  client=$(type -P micromamba mamba conda | head -1) || true
  [[ -n $client ]] || die "the programs in $2 come from conda-forge, which takes micromamba," \
    "mamba or conda on PATH. micromamba is a single file; see https://mamba.readthedocs.io"
  log "installing $(xargs <"$2")"
  # Not --quiet, which hides the reason for a failure too.
  output=$("$client" create -y -p "$1" --override-channels -c conda-forge --file "$2" 2>&1) ||
    die "$client failed:"$'\n'"$(tail -20 <<<"$output")"
}

pip_install() { "$WARMSET_PYTHON/bin/pip" install -q --disable-pip-version-check -r "$1"; }

create_python_environment() {
  log "installing Python packages"
  /usr/bin/python3 -m venv "$WARMSET_PYTHON"
  pip_install "$ROOT/tools/requirements.txt"
}

add_python_test_tools() {
  pip_install "$ROOT/tools/requirements-test.txt"
  touch "$1"
}

# Installs what is needed to build warmset and to run the harness and its servers.
install_harness() {
  install_debian build harness
  once "$WARMSET_PYTHON" create_python_environment
  once "$WARMSET_PROGRAMS" create_conda_prefix "$WARMSET_PROGRAMS" "$ROOT/tools/conda-programs.txt"
}

# Installs the same as install_harness, plus the linters and test tools.
install_tools() {
  install_debian build harness test
  install_harness
  once "$WARMSET_PYTHON/test-tools" add_python_test_tools "$WARMSET_PYTHON/test-tools"
  once "$WARMSET_TEST_PROGRAMS" create_conda_prefix "$WARMSET_TEST_PROGRAMS" \
    "$ROOT/tools/conda-test.txt"
  once "$WARMSET_TIDY" create_conda_prefix "$WARMSET_TIDY" "$ROOT/tools/conda-tidy.txt"
}

unpack_arm64_libraries() {
  local link
  log "unpacking Debian's arm64 libraries"
  mmdebstrap --quiet --variant=extract --architectures=arm64 \
    --include="$(grep -e '-dev$' "$ROOT/tools/debian-build.txt" | xargs) catch2 librapidcheck-dev libstdc++-12-dev" \
    bookworm "$WARMSET_SYSROOT"
  find "$WARMSET_SYSROOT" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$WARMSET_SYSROOT$(readlink "$link")" "$link"
  done
}

# Puts Debian's arm64 libraries in $WARMSET_SYSROOT.
install_arm64_sysroot() {
  export WARMSET_SYSROOT
  WARMSET_SYSROOT=$WARMSET_CACHE/arm64-$(digest "$ROOT/tools/debian-build.txt")
  install_debian build emulation
  once "$WARMSET_SYSROOT" unpack_arm64_libraries
}

# use_go MODULE_DIRECTORY: puts a Go on PATH that can build the module. Debian 12's is too old.
use_go() {
  local list=$ROOT/tools/conda-go.txt prefix
  if go -C "$1" list -m >/dev/null 2>&1; then return; fi
  prefix=$WARMSET_CACHE/go-$(digest "$list")
  once "$prefix" create_conda_prefix "$prefix" "$list"
  PATH=$prefix/bin:$PATH
  unset GOROOT
}

# build_go_tools MODULE_DIRECTORY OUTPUT_DIRECTORY
build_go_tools() {
  use_go "$1"
  # Inlining and debug information would take a third of the time.
  # So would collecting garbage in the compiler as often as Go does by default.
  GOGC=400 CGO_ENABLED=${CGO_ENABLED:-0} go -C "$1" build -trimpath -gcflags 'all=-l -dwarf=false' \
    -ldflags '-s -w' -o "$2/" tool
}
