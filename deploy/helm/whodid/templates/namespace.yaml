{{- $namespace := include "whodid.namespace" . }}
{{- if include "whodid.ownsNamespace" . -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels:
    {{- include "whodid.labels" . | nindent 4 }}
    {{- if include "whodid.isPrivileged" . }}
    # The agent is privileged, which no other level admits.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
    {{- else }}
    pod-security.kubernetes.io/enforce: restricted
    {{- end }}
  {{- if not (include "whodid.isWebhook" .) }}
  annotations:
    # OpenShift would otherwise add the cluster's default selector, which usually names the workers.
    openshift.io/node-selector: ""
  {{- end }}
{{- else if include "whodid.isPrivileged" . }}
{{- $level := lookup "v1" "Namespace" "" $namespace | dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" }}
{{- if ne $level "privileged" }}
{{- fail (printf "the namespace %s enforces %s Pod Security, which refuses its pod; run: %s" $namespace $level (include "whodid.labelCommand" .)) }}
{{- end }}
{{- end }}
