{{- if and .Values.rbac.create .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "readyby.name" . }}-view
  labels:
    {{- include "readyby.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [readyby.dev]
    resources: [llmdeployments]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "readyby.name" . }}-edit
  labels:
    {{- include "readyby.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [readyby.dev]
    resources: [llmdeployments]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
