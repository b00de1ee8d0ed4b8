{{- if include "whodid.isWebhook" . }}
{{- $namespace := include "whodid.namespace" . }}
{{- $secrets := include "whodid.webhook.secrets" . | fromJson }}
{{- $scope := include "whodid.webhook.scope" . | fromJson -}}
apiVersion: v1
kind: Secret
metadata:
  name: whodid-webhook
  namespace: {{ quote $namespace }}
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
data:
  {{- toYaml $secrets | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: whodid
  namespace: {{ quote $namespace }}
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "whodid.webhook.selector" . | nindent 4 }}
  # The pod gets ready only once the API server has called it through this Service.
  publishNotReadyAddresses: true
  ports:
    - {name: reviews, port: 443, targetPort: {{ include "whodid.webhook.port" . }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: whodid
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
  annotations:
    # AKS would otherwise add a selector that hides kube-system, and makes an upgrade conflict.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: record.whodid.invalid
    clientConfig:
      service:
        name: whodid
        namespace: {{ quote $namespace }}
        path: /{{ b64dec $secrets.path }}
      caBundle: {{ get $secrets "ca.crt" }}
    admissionReviewVersions: [v1]
    # No value changes these three, since a write must never fail or wait long because of whodid.
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: None
    rules:
      {{- if $scope.groups }}
      {{- $core := list }}
      {{- range concat (include "whodid.webhook.coreTypes" . | splitList " ") (list "bindings" "events" "secrets") }}
      {{- if not (has . $scope.types) }}{{ $core = append $core (print . "/*") }}{{ end }}
      {{- end }}
      - {operations: ["*"], apiGroups: [""], apiVersions: ["*"], resources: {{ toJson $core }}}
      - {operations: ["*"], apiGroups: {{ toJson $scope.groups }}, apiVersions: ["*"], resources: ["*/*"]}
      {{- else }}
      - {operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"]}
      {{- end }}
    matchConditions:
      - name: wanted
        expression: {{ include "whodid.webhook.condition" . | quote }}
{{- end }}
