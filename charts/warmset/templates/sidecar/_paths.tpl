{{/*
The host's directories that the sidecar needs for the tiers, as the keys of a JSON object.

Mounting a tier's path would create it on a node that lacks that disk, and a wildcard cannot be
mounted at all. So the chart mounts the parent directory, and the sidecar sees which paths exist.
The path itself is mounted in two cases: its parent is a system directory, or it is below the state
directory or /dev/shm, where it is not a separate disk and should be created.
*/}}
{{- define "warmset.tierDirectories" -}}
{{- $state := clean .Values.nodes.stateDir }}
{{- $kubelet := clean .Values.nodes.kubeletDir }}
{{- $system := "^/(dev|etc|run|tmp|usr|var|var/lib|var/run)?$" }}
{{- $directories := dict $state true }}
{{- range $tier := .Values.config.tiers }}
  {{- $paths := kindIs "map" $tier | ternary $tier dict | dig "paths" list }}
  {{- range $path := kindIs "slice" $paths | ternary $paths (list $paths) }}
    {{- if not (isAbs (toString $path)) }}
      {{- fail (printf "config.tiers: the path %q must begin with /" (toString $path)) }}
    {{- end }}
    {{- $fixed := regexReplaceAll "[*?[].*" (clean $path) "x" }}
    {{- $directory := dir $fixed }}
    {{- if or (regexMatch $system $directory) (hasPrefix (print $directory "/") $kubelet) }}
      {{- $directory = clean $path }}
      {{- if or (ne $fixed $directory) (regexMatch $system $directory) (hasPrefix (print $directory "/") (print $kubelet "/")) }}
        {{- fail (printf "config.tiers: the path %q would give the sidecar a system directory; use one such as /mnt/nvme*" $path) }}
      {{- end }}
    {{- else if and (or (hasPrefix (print $state "/") $fixed) (hasPrefix "/dev/shm/" $fixed)) (eq $fixed (clean $path)) }}
      {{- $directory = $fixed }}
    {{- end }}
    {{- $_ := set $directories $directory true }}
  {{- end }}
{{- end }}
{{- toJson $directories }}
{{- end }}

{{/*
Takes the root and the current tier directories. Gives, as a JSON list, those that the last change
of the tiers removed. They stay mounted, because files that are staged there may still be unsent.
*/}}
{{- define "warmset.formerTierDirectories" -}}
{{- $running := lookup "apps/v1" "DaemonSet" (first .).Release.Namespace "warmset-sidecar" }}
{{- $current := last . }}
{{- $removed := dict "host" list "former" list }}
{{- range dig "spec" "template" "spec" "volumes" list $running }}
  {{- $kind := regexFind "^(host|former)" .name }}
  {{- if and $kind (not (has .hostPath.path $current)) }}
    {{- $_ := set $removed $kind (append (get $removed $kind) .hostPath.path) }}
  {{- end }}
{{- end }}
{{- default $removed.former $removed.host | toJson }}
{{- end }}
