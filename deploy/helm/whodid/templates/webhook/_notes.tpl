{{- define "whodid.webhook.notes" -}}
{{- $namespace := include "whodid.namespace" . }}
{{- $webhook := .Values.webhook -}}
whodid records as an admission webhook once its pod is ready. It knows nothing from before.
It allows every write, and the API server waits at most a second for it.
{{- if not $webhook.watchSecrets }}
A write to a Secret reads as admitted until that Secret's next write confirms it, and so does one to a CRD of a new API group.
With webhook.watchSecrets=true they are all confirmed at once, and whodid may read every Secret.
{{- end }}
{{- if and $webhook.networkPolicy.enabled (has "0.0.0.0/0" $webhook.networkPolicy.controlPlaneCIDRs) }}
To keep other pods from its port on every network plugin, set webhook.networkPolicy.controlPlaneCIDRs.
{{- end }}

  kubectl -n {{ $namespace }} rollout status deploy/whodid     # if it does not get ready, its log says why
  kubectl whodid secret/NAME -n NAMESPACE{{ if not (has $namespace (list "whodid" "kube-system")) }} --agent-namespace {{ $namespace }}{{ end }}
  helm upgrade {{ .Release.Name }} CHART -n {{ .Release.Namespace }} --reset-then-reuse-values --set KEY=VALUE     # to change a value
{{- $persistence := $webhook.persistence }}
{{- if not $persistence.enabled }}

Warning: with no persistence, the history ends with each pod.
{{- else if and .Values.checkNodes (not $persistence.existingClaim) (not $persistence.storageClass) }}
{{- $classes := lookup "storage.k8s.io/v1" "StorageClass" "" "" }}
{{- $hasDefault := not (hasKey $classes "items") }}
{{- range $classes.items }}
{{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" }}{{ $hasDefault = true }}{{ end }}
{{- end }}
{{- if not $hasDefault }}

Warning: the cluster has no default StorageClass, so the pod may stay Pending and record nothing.
Set webhook.persistence.storageClass, or webhook.persistence.enabled=false to try it with no volume.
{{- end }}
{{- end }}
{{- if $webhook.hostNetwork }}

Warning: on the node's network, any process on that node and any pod with hostNetwork can read the records.
{{- end }}
{{- end }}
