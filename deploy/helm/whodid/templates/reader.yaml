{{- $namespace := include "whodid.namespace" . }}
{{- /* A webhook sees every API server, so its readers need not count them. */}}
{{- range include "whodid.isWebhook" . | empty | ternary (list $namespace "kube-system") (list $namespace) | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: whodid-reader
  namespace: {{ quote . }}
  labels:
    {{- include "whodid.labels" $ | nindent 4 }}
rules:
  {{- if eq . $namespace }}
  # To find the agents.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # To reach their loopback. A WebSocket starts as a get, and newer servers ask for create too.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  {{- end }}
  {{- if eq . "kube-system" }}
  # To count the API servers, so that an answer can say if one has no agent.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  {{- end }}
{{- if $.Values.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: whodid-reader
  namespace: {{ quote . }}
  labels:
    {{- include "whodid.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: whodid-reader}
subjects:
  {{- toYaml $.Values.readers | nindent 2 }}
{{- end }}
{{- end }}
