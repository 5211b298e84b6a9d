#!/usr/bin/env bash
# arm64_image.sh ARCHIVE: builds the Dockerfile on an emulated arm64 machine, with build-arm64/warmset
# in place of its build stage.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

install_debian cluster emulation
WORK=$(mktemp -d)
trap 'rm -rf --one-file-system "$WORK"' EXIT

# Neither of these runs an arm64 program.
mmdebstrap --quiet --variant=extract --architectures=arm64 --include=buildah bookworm "$WORK/tools"
debootstrap --foreign --variant=minbase --arch=arm64 bookworm "$WORK/base" >/dev/null
tar -C "$WORK/base" --exclude='./usr/share/locale/*' --exclude='./usr/share/doc/*' -cf "$WORK/base.tar" .
install -D "$ROOT/build-arm64/warmset" "$WORK/stage/src/build/warmset"

cat >"$WORK/build.sh" <<'SCRIPT'
work=$1
mkdir -p /tmp/base /run /var/tmp
tar -C /tmp/base -xf "$work/base.tar"
PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot /tmp/base /debootstrap/debootstrap --second-stage
rm -rf /tmp/base/var/cache/apt/* /tmp/base/var/lib/apt/lists/*

cp -r "$work/tools/etc/containers" /etc
# Not LD_LIBRARY_PATH: buildah runs itself again, with no environment, for each RUN.
printf '%s\n' "$work"/tools/usr/lib/aarch64-linux-gnu "$work"/tools/lib/aarch64-linux-gnu >/etc/ld.so.conf
/tmp/base/sbin/ldconfig -X
buildah() { TMPDIR=/tmp "$work/tools/usr/bin/buildah" --root /tmp/images --storage-driver overlay "$@"; }
container=$(buildah from scratch)
buildah add "$container" /tmp/base /
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet --rm "$container" docker.io/library/debian:bookworm-slim
mkdir /tmp/context
buildah build --pull-never --isolation chroot --build-context "build=$work/stage" \
  --file Dockerfile --tag localhost/warmset:arm64 /tmp/context
buildah push --quiet localhost/warmset:arm64 "docker-archive:$work/image.tar:localhost/warmset:arm64"
SCRIPT
"$ROOT/tools/vm/arm64.sh" --online "$WORK" sh -e "$WORK/build.sh" "$WORK"
mv "$WORK/image.tar" "$1"
