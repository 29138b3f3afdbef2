{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $alerts := . }}
{{- $group := first ($.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $names := list }}
{{- $rules := list }}
{{- range $group.rules }}
{{- $names = append $names .alert }}
{{- if not (has .alert $alerts.disabled) }}
{{- $rules = append $rules (mergeOverwrite . (dict "labels" ($alerts.labels | default dict))) }}
{{- end }}
{{- end }}
{{- range .disabled }}
{{- if not (has . $names) }}
{{- fail (printf "monitoring.alerts.disabled: there is no alert %q; there are %s" . (join ", " $names)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "readyby.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "readyby.monitoringLabels" $ | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
