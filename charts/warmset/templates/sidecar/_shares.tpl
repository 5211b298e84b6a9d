{{/*
What the sidecar needs for file:// origins, as a JSON object: `directories` maps host directories
to their hostPath types, `writable` lists those that hold a writable origin, and `capabilities`
lists the Linux capabilities to add.

Mounting the prefix itself would create it on a node that lacks it, and a hung share would block the
pod's start. So the chart mounts the prefix's topmost ancestor that is not a system or kubelet
directory. Shares can then be mounted and unmounted below it while the sidecar runs. A prefix that
has no such ancestor must exist on every node.

DAC_READ_SEARCH would be enough to read other users' files, but it also lets a process open any file
of the host by handle. DAC_OVERRIDE, which containers have by default, is therefore the safer one.

On a writable origin the sidecar acts as the writing user, which needs SETUID and SETGID. To act as
root it also needs CHOWN, DAC_OVERRIDE and FOWNER.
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
