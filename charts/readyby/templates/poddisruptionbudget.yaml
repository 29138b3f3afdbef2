{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "readyby.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "readyby.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "readyby.selectorLabels" . | nindent 6 }}
{{- end }}
