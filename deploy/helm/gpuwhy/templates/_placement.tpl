{{- /*
"true" or nothing. Before it unloads the driver, the GPU Operator waits only for pods that have its
client label in their nodeSelector. Nodes lack that label before Operator 26.7, and without one, so
one DaemonSet selects it, and another takes the rest.
*/}}
{{- define "gpuwhy.twoSets" -}}
{{- $selected := hasKey (.Values.nodeSelector | default dict) "nvidia.com/gpu.deploy.client" }}
{{- if and (ne (toString .Values.leaveForDriverUpgrades) "false") (not $selected) }}true{{ end }}
{{- end -}}

{{- /* nodeSelector and affinity. Terms are alternatives; within one, every expression must hold. */}}
{{- define "gpuwhy.placement" -}}
{{- $selector := .Values.nodeSelector | default dict }}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- $present := "nvidia.com/gpu.present" }}

{{- /* The ways in which a node can show that it has a GPU. */}}
{{- $ways := list list }}
{{- if and .Values.otherGpuLabels (eq (get $selector $present | toString) "true") }}
{{- $selector = omit $selector $present }}
{{- $ways = list (list (dict "key" $present "operator" "In" "values" (list "true"))) }}
{{- range .Values.otherGpuLabels }}
{{- $unlabelled := dict "key" $present "operator" "DoesNotExist" }}
{{- $ways = append $ways (list $unlabelled (dict "key" . "operator" "In" "values" (list "true"))) }}
{{- end }}
{{- end }}

{{- /*
The GPU Operator never evicts a DaemonSet's pods. It changes these labels, and Kubernetes removes
the pods that no longer fit. NotIn also holds where a label is absent, as without the Operator.
*/}}
{{- $unpaused := list }}
{{- if ne (toString .Values.leaveForDriverUpgrades) "false" }}
{{- /* From before the old driver's pod is deleted, until the new one is ready. */}}
{{- $states := list "pod-deletion-required" "drain-required" "pod-restart-required" }}
{{- $unpaused = list (dict "key" "nvidia.com/gpu-driver-upgrade-state" "operator" "NotIn" "values" $states) }}
{{- /* Upgrades by hand, and MIG. Which of these a node has depends on the Operator's version and mode. */}}
{{- range list "client" "operator-validator" "dra-validator" "device-plugin" "dcgm-exporter" }}
{{- $paused := list "paused-for-driver-upgrade" "paused-for-mig-change" }}
{{- $unpaused = append $unpaused (dict "key" (print "nvidia.com/gpu.deploy." .) "operator" "NotIn" "values" $paused) }}
{{- end }}
{{- end }}

{{- $client := "nvidia.com/gpu.deploy.client" }}
{{- if .awaited }}
{{- $selector = merge (dict $client "true") $selector }}
{{- else if include "gpuwhy.twoSets" . }}
{{- $unpaused = append $unpaused (dict "key" $client "operator" "NotIn" "values" (list "true")) }}
{{- end }}

{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := list }}
{{- range $own := (get $nodes $required | default dict).nodeSelectorTerms | default (list dict) }}
{{- range $way := $ways }}
{{- with concat ($own.matchExpressions | default list) $way $unpaused }}
{{- $terms = append $terms (set (deepCopy $own) "matchExpressions" .) }}
{{- else }}
{{- with $own }}{{ $terms = append $terms . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- with $terms }}
{{- $_ := set $affinity "nodeAffinity" (set $nodes $required (dict "nodeSelectorTerms" .)) }}
{{- end }}

{{- with $selector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}
