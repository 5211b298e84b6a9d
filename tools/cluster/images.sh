# shellcheck shell=bash
# The two images that every node starts with, and importing others.

# pack_image DIR "TAG..." CONFIG_JSON: turns DIR/rootfs into the image archive DIR.tar.
pack_image() {
  local dir=$1 digest
  tar -C "$dir/rootfs" -cf "$dir/layer.tar" .
  digest=$(sha256sum "$dir/layer.tar")
  jq -n --arg arch "$(dpkg --print-architecture)" --arg layer "sha256:${digest%% *}" \
    --argjson config "$3" \
    '{os: "linux", architecture: $arch, config: $config,
      rootfs: {type: "layers", diff_ids: [$layer]}}' >"$dir/config.json"
  jq -n --arg tags "$2" \
    '[{Config: "config.json", RepoTags: $tags | split(" "), Layers: ["layer.tar"]}]' \
    >"$dir/manifest.json"
  tar -C "$dir" -cf "$dir.tar" manifest.json config.json layer.tar
  rm -r "$dir"
}

create_images() {
  local dir=$STATE/images/pause applet
  install -D /usr/bin/catatonit "$dir/rootfs/pause"
  pack_image "$dir" "$PAUSE_IMAGE" '{"Entrypoint": ["/pause", "-P"], "User": "65535:65535"}'

  dir=$STATE/images/busybox
  install -D /bin/busybox "$dir/rootfs/bin/busybox"
  install -d -m 1777 "$dir/rootfs/tmp"
  for applet in $(/bin/busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$dir/rootfs/bin/$applet"
  done
  pack_image "$dir" "$BUSYBOX_IMAGES" '{"Cmd": ["sh"], "Env": ["PATH=/bin"]}'
}

# import_image ARCHIVE N
import_image() { on_node "$2" ctr -n k8s.io images import - <"$1" >/dev/null; }
