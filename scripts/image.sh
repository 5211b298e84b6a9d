#!/usr/bin/env bash
# Builds container images with buildah, and with no registry.
#
#   image.sh warmset [VARIANT]   the Dockerfile, with $WARMSET_PROGRAM, by default build/warmset, in
#                                place of its build stage
#   image.sh provisioner         the upstream csi-provisioner
#   image.sh resizer             the upstream csi-resizer
#   image.sh reader              Python, for pods that read
#   image.sh release [NAME]      the whole Dockerfile, from source
#
# Each prints "NAME:TAG ARCHIVE". All but the last are tagged and cached by a hash of their inputs.
#
#   image.sh sanity              prints the path of csi-sanity, which is built with the upstream two
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

readonly IMAGES=$WARMSET_CACHE/images PROGRAM=${WARMSET_PROGRAM:-$ROOT/build/warmset}
readonly BASE=docker.io/library/debian:bookworm-slim
CSI_PROGRAMS=$WARMSET_CACHE/csi-$(digest "$ROOT"/tools/csi/go.*)
readonly CSI_PROGRAMS

# A private image store, so that other tools never mistake the locally built $BASE for the real one.
buildah() { command buildah --root "$IMAGES/store" --runroot /run/warmset-buildah "$@"; }

create_base() {
  local root=$SCRATCH/base container
  log "making a Debian base image"
  debootstrap --variant=minbase bookworm "$root" >"$SCRATCH/log" ||
    die "debootstrap failed: $(tail "$SCRATCH/log")"
  rm -rf "$root"/usr/share/{doc,info,locale,man}/* "$root"/var/{cache/apt,lib/apt/lists}/*
  printf 'path-exclude /usr/share/%s/*\n' doc info locale man >"$root/etc/dpkg/dpkg.cfg.d/slim"
  printf '%s\n' 'APT::Keep-Downloaded-Packages "false";' 'Dir::Cache::pkgcache "";' \
    'Dir::Cache::srcpkgcache "";' >"$root/etc/apt/apt.conf.d/slim"
  echo force-unsafe-io >>"$root/etc/dpkg/dpkg.cfg.d/slim"
  # The real image has these sources too. They also give the image the same header versions as the
  # host, which ccache needs for a hit.
  printf 'deb http://deb.debian.org/%s main\n' 'debian bookworm-updates' \
    'debian-security bookworm-security' >>"$root/etc/apt/sources.list"
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$root" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" "$BASE" >"$IMAGES/base"
}

# build NAME:TAG ARCHIVE BUILDAH_ARGS...
build() {
  local name=$1 archive=$2
  shift 2
  once "$IMAGES/base" create_base
  log "building $name"
  buildah build --pull-never --isolation chroot --layers --force-rm -t "$name" "$@" \
    >"$SCRATCH/log" 2>&1 ||
    die "cannot build $name:"$'\n'"$(tail -40 "$SCRATCH/log")"
  rm -f "$archive"
  buildah push --quiet "$name" "docker-archive:$archive:$name"
}

# cached NAME TAG CMD...: builds the image with "CMD... NAME:TAG ARCHIVE", unless it is cached.
cached() {
  local name=localhost/$1:$2 archive=$IMAGES/$1-$2.tar
  shift 2
  once "$archive" "$@" "$name" "$archive"
  touch "$archive"
  echo "$name $archive"
}

# Every change to the binary leaves an archive of some 150 MB behind.
remove_old_builds() {
  local archive tag
  find "$IMAGES" -maxdepth 1 -name 'warmset-*.tar' -mmin +180 | while read -r archive; do
    tag=$(basename "${archive##*/warmset-}" .tar)
    buildah rmi "localhost/warmset:$tag" >/dev/null 2>&1 || true
    rm -f "$archive"{,.done,.lock}
  done
}

build_warmset() {
  install -D "$PROGRAM" "$SCRATCH/stage/src/build/warmset"
  build "$2" "$3" --build-context "build=$SCRATCH/stage" --label "variant=$1" "$ROOT"
}

compile_csi_programs() {
  log "compiling csi-provisioner, csi-resizer and csi-sanity, which takes a few minutes, once"
  build_go_tools "$ROOT/tools/csi" "$CSI_PROGRAMS"
}

build_upstream() {
  once "$CSI_PROGRAMS" compile_csi_programs
  build "$2" "$3" --target "$1" -f "$ROOT/tools/csi/Dockerfile" "$CSI_PROGRAMS"
}

build_reader() { build "$@" -f "$ROOT/tools/cluster/reader.Dockerfile" "$ROOT/e2e/harness"; }

build_release() {
  local name=$1 archive=$ROOT/build/warmset-image.tar ccache
  install_debian build
  ccache=$(ccache --get-config cache_dir)
  mkdir -p "$ccache" "$ROOT/build"
  build "$name" "$archive" --volume "$ccache:/root/.cache/ccache" \
    ${LANG:+--build-arg "LANG=$LANG"} "$ROOT"
  echo "$name $archive"
}

((EUID == 0)) || die "building an image needs root"
install_debian cluster
mkdir -p "$IMAGES"
SCRATCH=$(mktemp -d "$IMAGES/scratch.XXXXXX")
trap 'rm -rf --one-file-system "$SCRATCH"' EXIT

case $1 in
  warmset)
    variant=${2:-a}
    cached warmset "$(digest "$ROOT/Dockerfile" "$PROGRAM")-$variant" build_warmset "$variant"
    remove_old_builds
    ;;
  provisioner | resizer) cached "csi-$1" "$(digest "$ROOT"/tools/csi/*)" build_upstream "csi-$1" ;;
  reader)
    inputs=("$ROOT"/{tools/cluster/reader.Dockerfile,e2e/harness/{content,epochs}.py})
    cached reader "$(digest "${inputs[@]}")" build_reader
    ;;
  sanity)
    once "$CSI_PROGRAMS" compile_csi_programs
    echo "$CSI_PROGRAMS/csi-sanity"
    ;;
  release) build_release "${2:-localhost/warmset:dev}" ;;
  *) die "there is no image '$1'" ;;
esac
