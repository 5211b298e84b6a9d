{{/*
The host's folders that the sidecar needs for the tiers, as the keys of a JSON object.

Mounting a tier's path would create it on a node that lacks that disk, and a wildcard cannot be
mounted at all. So it is the folder above that is mounted, and the sidecar sees what is really there.
Where that folder belongs to the system, it has to be the path itself. So it is for a path below
the state folder or /dev/shm, which stands for no disk and is meant to be made.
*/}}
{{- define "warmset.tierFolders" -}}
{{- $state := clean .Values.nodes.stateDir }}
{{- $kubelet := clean .Values.nodes.kubeletDir }}
{{- $system := "^/(dev|etc|run|tmp|usr|var|var/lib|var/run)?$" }}
{{- $folders := dict $state true }}
{{- range $tier := .Values.config.tiers }}
  {{- $paths := kindIs "map" $tier | ternary $tier dict | dig "paths" list }}
  {{- range $path := kindIs "slice" $paths | ternary $paths (list $paths) }}
    {{- if not (isAbs (toString $path)) }}
      {{- fail (printf "config.tiers: the path %q must begin with /" (toString $path)) }}
    {{- end }}
    {{- $fixed := regexReplaceAll "[*?[].*" (clean $path) "x" }}
    {{- $folder := dir $fixed }}
    {{- if or (regexMatch $system $folder) (hasPrefix (print $folder "/") $kubelet) }}
      {{- $folder = clean $path }}
      {{- if or (ne $fixed $folder) (regexMatch $system $folder) (hasPrefix (print $folder "/") (print $kubelet "/")) }}
        {{- fail (printf "config.tiers: the path %q would give the sidecar a system folder; use one such as /mnt/nvme*" $path) }}
      {{- end }}
    {{- else if and (or (hasPrefix (print $state "/") $fixed) (hasPrefix "/dev/shm/" $fixed)) (eq $fixed (clean $path)) }}
      {{- $folder = $fixed }}
    {{- end }}
    {{- $_ := set $folders $folder true }}
  {{- end }}
{{- end }}
{{- toJson $folders }}
{{- end }}
