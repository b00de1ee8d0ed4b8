{{- if include "whodid.isWebhook" . }}
{{- $namespace := include "whodid.namespace" . }}
{{- $webhook := .Values.webhook -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: whodid-webhook
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
# To confirm what was stored.
rules:
  {{- if $webhook.watchSecrets }}
  - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
  {{- else }}
  # RBAC cannot say "all but Secrets", so the core types and the other groups go by name.
  {{- $core := include "whodid.webhook.coreTypes" . | splitList " " }}
  {{- if has "events" $webhook.include }}{{ $core = append $core "events" }}{{ end }}
  {{- range $webhook.excludeResources }}{{ $core = without $core . }}{{ end }}
  - {apiGroups: [""], resources: {{ toJson $core }}, verbs: [list, watch]}
  - {apiGroups: {{ include "whodid.webhook.groups" . }}, resources: ["*"], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: whodid-webhook
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: whodid-webhook}
subjects:
  - {kind: ServiceAccount, name: whodid, namespace: {{ quote $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: whodid-canary
  namespace: {{ quote $namespace }}
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
rules:
  # The canary is a dry run, which needs the same right as the real thing.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: whodid-canary
  namespace: {{ quote $namespace }}
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: whodid-canary}
subjects:
  - {kind: ServiceAccount, name: whodid, namespace: {{ quote $namespace }}}
{{- end }}
