{{/* A privileged pod does not belong in `default`. */}}
{{- define "whodid.namespace" -}}
{{ .Values.namespace.name | default (eq .Release.Namespace "default" | ternary "whodid" .Release.Namespace) }}
{{- end }}

{{/* Not empty if the chart makes the namespace. Helm makes the release's own, and cannot label it. */}}
{{- define "whodid.ownsNamespace" -}}
{{ if and .Values.namespace.create (ne (include "whodid.namespace" .) .Release.Namespace) }}true{{ end }}
{{- end }}

{{/* Not empty unless the pod meets the restricted Pod Security level. */}}
{{- define "whodid.isPrivileged" -}}
{{ if or (not (include "whodid.isWebhook" .)) .Values.webhook.hostNetwork }}true{{ end }}
{{- end }}

{{- define "whodid.labelCommand" -}}
kubectl label --overwrite namespace {{ include "whodid.namespace" . }} pod-security.kubernetes.io/enforce=privileged
{{- end }}

{{/* `kubectl whodid` finds the agents by the first of these. */}}
{{- define "whodid.selector" -}}
app.kubernetes.io/name: whodid
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "whodid.labels" -}}
{{ include "whodid.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "whodid.policy" -}}
{{ kindIs "string" .Values.policy | ternary .Values.policy (toYaml .Values.policy) }}
{{- end }}

{{/* Not empty if the chart grants it. Values that an earlier release kept do not say. */}}
{{- define "whodid.grantsScc" -}}
{{ if and (ne (toString .Values.grantPrivilegedScc) "false") (not (include "whodid.isWebhook" .)) }}true{{ end }}
{{- end }}
