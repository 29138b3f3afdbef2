{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "readyby.name" $ }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (include "readyby.labels" $ | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
data:
  readyby.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
