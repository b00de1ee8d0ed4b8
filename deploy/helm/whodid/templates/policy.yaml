{{- if .Values.policy -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: whodid-policy
  namespace: {{ include "whodid.namespace" . | quote }}
  labels:
    {{- include "whodid.labels" . | nindent 4 }}
data:
  policy.yaml: {{ include "whodid.policy" . | toJson }}
{{- end }}
