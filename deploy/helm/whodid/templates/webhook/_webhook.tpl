{{/* Not empty in webhook mode. Values that an earlier release kept have no mode. */}}
{{- define "whodid.isWebhook" -}}
{{- if eq (toString .Values.mode) "webhook" }}
{{- if not ((.Values.webhook).persistence).size }}
{{- fail "these values lack the webhook's defaults; upgrade with --reset-then-reuse-values in place of --reuse-values" }}
{{- end -}}
true
{{- end }}
{{- end }}

{{- define "whodid.webhook.selector" -}}
{{ include "whodid.selector" . }}
app.kubernetes.io/component: webhook
{{- end }}

{{- define "whodid.webhook.labels" -}}
{{ include "whodid.labels" . }}
app.kubernetes.io/component: webhook
{{- end }}

{{/* On a node's own network, 10250 is the kubelet's. */}}
{{- define "whodid.webhook.port" -}}
{{- $port := .Values.webhook.port | default (.Values.webhook.hostNetwork | ternary 10260 10250) | int }}
{{- if has $port (list (int .Values.metrics.port) (int .Values.query.port)) }}
{{- fail "webhook.port must differ from metrics.port and query.port" }}
{{- end }}
{{- $port }}
{{- end }}

{{/* The core types that are stored, but for Secrets and Events. */}}
{{- define "whodid.webhook.coreTypes" -}}
configmaps endpoints limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods podtemplates replicationcontrollers resourcequotas serviceaccounts services
{{- end }}

{{/* The API groups beside the core group, as JSON: Kubernetes' own, those of the CRDs that are there now, and `watchGroups`. */}}
{{- define "whodid.webhook.groups" -}}
{{- $groups := list "apps" "autoscaling" "batch" "policy" }}
{{- range splitList " " "admissionregistration apiextensions apiregistration certificates coordination discovery flowcontrol.apiserver internal.apiserver networking node rbac.authorization resource scheduling storage storagemigration" }}
{{- $groups = append $groups (print . ".k8s.io") }}
{{- end }}
{{- if has "events" .Values.webhook.include }}{{ $groups = append $groups "events.k8s.io" }}{{ end }}
{{- range (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "").items }}
{{- $groups = append $groups .spec.group }}
{{- end }}
{{- concat $groups .Values.webhook.watchGroups | uniq | sortAlpha | toJson }}
{{- end }}

{{/* What is left out, as JSON. `groups` is empty unless the rules may have no wildcard. */}}
{{- define "whodid.webhook.scope" -}}
{{- $webhook := .Values.webhook }}
{{- $namespaces := prepend $webhook.excludeNamespaces (include "whodid.namespace" .) }}
{{- $types := $webhook.excludeResources }}
{{- range $types }}
{{- if not (or (contains "." .) (has . (print (include "whodid.webhook.coreTypes" $) " secrets" | splitList " "))) }}
{{- fail (printf "webhook.excludeResources has %q, which is no core type; give the plural, and any group, as in secrets or deployments.apps" .) }}
{{- end }}
{{- end }}
{{- $groups := list }}
{{- if eq $webhook.provider "gke-autopilot" }}
{{- /* Autopilot refuses rules for these types, and takes the namespaces that it manages out of every registration. */}}
{{- $types = concat $types (list "nodes" "persistentvolumes") }}
{{- $groups = without (include "whodid.webhook.groups" . | fromJsonArray) "certificates.k8s.io" }}
{{- $namespaces = append $namespaces "kube-system" }}
{{- range (lookup "v1" "Namespace" "" "").items }}
{{- if hasPrefix "gke-" .metadata.name }}{{ $namespaces = append $namespaces .metadata.name }}{{ end }}
{{- end }}
{{- end }}
{{- dict "namespaces" (uniq $namespaces) "types" (uniq $types) "groups" $groups | toJson }}
{{- end }}

{{/* The same condition as `whodid webhook --register` makes. */}}
{{- define "whodid.webhook.condition" -}}
{{- $scope := include "whodid.webhook.scope" . | fromJson }}
{{- $included := .Values.webhook.include }}
{{- $unwanted := list `request.resource.group in ["authentication.k8s.io","authorization.k8s.io"] && request.resource.resource.endsWith("reviews")` }}
{{- if not (has "node-status" $included) }}
{{- $unwanted = append $unwanted `request.resource.group == "" && request.resource.resource == "nodes" && has(request.subResource) && request.subResource == "status"` }}
{{- end }}
{{- $types := list }}
{{- if not (has "leases" $included) }}{{ $types = append $types "leases.coordination.k8s.io" }}{{ end }}
{{- if not (has "events" $included) }}{{ $types = concat $types (list "events." "events.events.k8s.io") }}{{ end }}
{{- range $scope.types }}{{ $types = append $types (contains "." . | ternary . (print . ".")) }}{{ end }}
{{- $unwanted = append $unwanted (printf `request.resource.resource + "." + request.resource.group in %s` (toJson $types)) }}
{{- $unwanted = append $unwanted (printf `has(request.namespace) && request.namespace in %s && request.resource.resource != "namespaces"` (toJson $scope.namespaces)) }}
{{- printf `request.resource.resource == "configmaps" && request.dryRun && has(request.name) && request.name.startsWith("whodid-canary-") || !(%s)` (join " || " $unwanted) }}
{{- end }}

{{/*
The data of the Secret, as JSON. It is made once and then read back, so that an upgrade changes neither
the certificate nor the path. Within one rendering every template gets the same.
*/}}
{{- define "whodid.webhook.secrets" -}}
{{- if not (hasKey . "whodidSecrets") }}
{{- $namespace := include "whodid.namespace" . }}
{{- $data := (lookup "v1" "Secret" $namespace "whodid-webhook").data | default dict }}
{{- if not (and (get $data "ca.crt") (get $data "tls.crt") (get $data "tls.key") (get $data "path")) }}
{{- $host := printf "whodid.%s.svc" $namespace }}
{{- $authority := genCA "whodid webhook CA" 36500 }}
{{- $pair := genSignedCert "whodid webhook" nil (list $host) 36500 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "path" (randAlphaNum 40 | lower | b64enc) }}
{{- end }}
{{- $_ := set . "whodidSecrets" $data }}
{{- end }}
{{- toJson .whodidSecrets }}
{{- end }}
