{{/*
What the sidecar needs for file:// origins, as a JSON object: `folders` maps the host's directories to
their hostPath types, `writable` lists those that hold a writable origin, and `capabilities` is a list.

To mount a prefix itself would create it on a node that lacks it, or hang the pod's start with the
share. So it is the topmost directory above it that is mounted, short of the system's and kubelet's,
and shares come and go below that. A prefix with no such directory above it must exist on every node.

DAC_READ_SEARCH would do for reading others' files. But it also lets a process open any file of the
host by its handle, so DAC_OVERRIDE, which containers have by default, is the lesser power.

On a writable origin it acts as each writer, which takes SETUID and SETGID. For a writer who is root
it needs root's powers over files too.
*/}}
{{- define "warmset.shares" -}}
{{- $kubelet := print (clean .Values.nodes.kubeletDir) "/" }}
{{- $shared := "^/(run|tmp|var|var/lib|var/run)$" }}
{{- $forbidden := "^/((bin|boot|dev|etc|lib|lib64|proc|sbin|sys|usr)(/.*)?)?$" }}
{{- $directories := dict }}
{{- $writable := list }}
{{- $capabilities := list }}
{{- $cache := list .Values.nodes.stateDir }}
{{- range $tier := .Values.config.tiers }}
  {{- $paths := kindIs "map" $tier | ternary $tier dict | dig "paths" list }}
  {{- $cache = concat $cache (kindIs "slice" $paths | ternary $paths (list $paths)) }}
{{- end }}
{{- range $origin := .Values.config.origins }}
  {{- $origin = kindIs "map" $origin | ternary $origin dict }}
  {{- $prefix := dig "prefix" "" $origin | toString | trim }}
  {{- if hasPrefix "file:///" (lower $prefix) }}
    {{- $path := substr 7 -1 $prefix | clean }}
    {{- $directory := "" }}
    {{- $found := false }}
    {{- range $name := splitList "/" $path | compact }}
      {{- if not $found }}
        {{- $directory = print $directory "/" $name }}
        {{- $found = not (or (regexMatch $shared $directory) (hasPrefix (print $directory "/") $kubelet)) }}
      {{- end }}
    {{- end }}
    {{- if or (not $found) (regexMatch $forbidden $path) (hasPrefix $kubelet $path) }}
      {{- fail (printf "config.origins: the prefix %q would give the sidecar a system directory; use one such as file:///mnt/share/" $prefix) }}
    {{- end }}
    {{- range $own := $cache }}
      {{- if hasPrefix (print $path "/") (print (clean (toString $own)) "/") }}
        {{- fail (printf "config.origins: the prefix %q would let claims read the cache in %s" $prefix $own) }}
      {{- end }}
    {{- end }}
    {{- if eq $directory $path }}
      {{- $_ := set $directories $directory "Directory" }}
    {{- else if not (hasKey $directories $directory) }}
      {{- $_ := set $directories $directory "DirectoryOrCreate" }}
    {{- end }}
    {{- $capabilities = concat $capabilities (hasKey $origin "readAs" | ternary (list "SETGID" "SETUID") (list "DAC_OVERRIDE")) }}
    {{- if has (dig "writable" false $origin | toString | trim | lower) (list "true" "yes" "on") }}
      {{- $writable = append $writable $directory }}
      {{- $capabilities = concat $capabilities (list "CHOWN" "DAC_OVERRIDE" "FOWNER" "SETGID" "SETUID") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson (dict "directories" $directories "writable" $writable "capabilities" ($capabilities | uniq | sortAlpha)) }}
{{- end }}
