#!/usr/bin/env bash
# `helm test`. It runs in warmset's image, which has bash and no HTTP client.
#
#   CONTROLLER                the controller's Service
#   SIDECARS, METRICS_PORT    a DNS name for all sidecars; unset if they serve no metrics
#   DATA                      where a claim is mounted; unset if there is none
set -euo pipefail

fail() {
  echo "FAILED: $*"
  exit 1
}

# get HOST PORT PATH
get() {
  # shellcheck disable=SC2016 # for the inner shell
  timeout 20 bash -c 'exec 3<>"/dev/tcp/$0/$1" && printf "GET %s HTTP/1.0\r\n\r\n" "$2" >&3 &&
    cat <&3' "$@"
}

# shellcheck disable=SC2016
timeout 20 bash -c ': <>"/dev/tcp/$0/443"' "$CONTROLLER" || fail "no controller at $CONTROLLER"
echo "The controller is up."

if [[ -v SIDECARS ]]; then
  addresses=$(getent ahosts "$SIDECARS" | cut -d' ' -f1 | sort -u) || fail "no sidecar is ready"
  with_cache=0
  for address in $addresses; do
    metrics=$(get "$address" "$METRICS_PORT" /metrics) || fail "no answer from the sidecar $address"
    if grep '^warmset_disk_faulty.* 1$' <<<"$metrics"; then
      fail "the sidecar $address has a faulty disk"
    fi
    if grep -q '^warmset_disk_capacity_bytes.* [1-9][^ ]*$' <<<"$metrics"; then ((++with_cache)); fi
  done
  ((with_cache)) || fail "no node has space for a cache; check paths and keepFree in config.tiers"
  echo "$(wc -w <<<"$addresses") sidecars answer, and $with_cache have a cache."
fi

if [[ -v DATA ]]; then
  file=$(find "$DATA" -type f -size +0 -readable -print -quit)
  [[ -n $file ]] || fail "the source has no file to read"
  bytes=$(head --bytes=1M "$file" | wc --bytes) || fail "cannot read $file"
  echo "Read $bytes bytes through a claim."
fi
