{{- if .Values.metrics.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: whodid
  namespace: {{ include "whodid.namespace" . | quote }}
  labels:
    {{- merge (include "whodid.labels" . | fromYaml) .Values.metrics.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "whodid.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
