{{- /*
"true" or nothing: whether the GPU Operator hands out GPUs through its NRI plugin. It then deletes
the RuntimeClass, and a pod asks by an annotation, which counts only in the namespaces it allows.
*/}}
{{- define "gpuwhy.nri" -}}
{{- $wanted := toString .Values.nri }}
{{- if eq $wanted "true" }}true
{{- else if and (ne $wanted "false") (.Capabilities.APIVersions.Has "nvidia.com/v1/ClusterPolicy") }}
{{- $policy := first ((lookup "nvidia.com/v1" "ClusterPolicy" "" "").items | default list) | default dict }}
{{- if dig "spec" "cdi" "nriPluginEnabled" false $policy }}true
{{- $variable := "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES" }}
{{- $home := dig "status" "namespace" .Release.Namespace $policy }}
{{- $allowed := list $home }}
{{- range dig "spec" "toolkit" "env" list $policy }}
{{- if eq .name $variable }}{{ $allowed = concat $allowed (.value | default "" | nospace | splitList ",") }}{{ end }}
{{- end }}
{{- if not (has .Release.Namespace $allowed) }}
{{- fail (printf "The GPU Operator's NRI plugin gives no GPUs to the namespace %s. Add it to %s in the Operator's toolkit.env, or install in %s." .Release.Namespace $variable $home) }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}
