{{- /* Parts of alertmanager.yml, as the Prometheus Operator spells them. Each gives JSON. */}}

{{- define "gpuwhy.matchers" -}}
{{- $matchers := list }}
{{- range . }}
{{- $form := `^(\w+)(=~|!~|!=|=)(".*")$` }}
{{- if not (regexMatch $form .) }}{{ fail (print "alertmanager.yml: cannot read the matcher " .) }}{{ end }}
{{- $matchers = append $matchers (regexReplaceAll $form . `{"name": "$1", "matchType": "$2", "value": $3}` | mustFromJson) }}
{{- end }}
{{- toJson $matchers }}
{{- end -}}

{{- /* A route or an inhibit rule. */}}
{{- define "gpuwhy.routing" -}}
{{- $names := dict "source_matchers" "sourceMatch" "target_matchers" "targetMatch" }}
{{- $spelt := dict }}
{{- range $key, $value := . }}
{{- if hasSuffix "matchers" $key }}
{{- $value = include "gpuwhy.matchers" $value | mustFromJson }}
{{- else if eq $key "routes" }}
{{- $routes := list }}
{{- range $value }}{{ $routes = append $routes (include "gpuwhy.routing" . | mustFromJson) }}{{ end }}
{{- $value = $routes }}
{{- end }}
{{- $_ := set $spelt (get $names $key | default (camelcase $key | untitle)) $value }}
{{- end }}
{{- toJson $spelt }}
{{- end -}}
