{{/* The parts of a pod that are the same for the agent and the webhook. */}}

{{- define "whodid.exportsWithTls" -}}
{{ if and .Values.otlp.endpoint .Values.otlp.tlsSecret.name }}true{{ end }}
{{- end }}

{{/* As JSON. */}}
{{- define "whodid.podAnnotations" -}}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if .Values.metrics.annotations }}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.metrics.port)) }}
{{- end }}
{{- if .Values.policy }}
{{- /* A capture reads its policy once, so a new one must roll the pods. */}}
{{- $_ := set $annotations "checksum/policy" (include "whodid.policy" . | sha256sum) }}
{{- end }}
{{- toJson $annotations }}
{{- end }}

{{- define "whodid.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "whodid.captureArgs" -}}
{{- $otlp := .Values.otlp -}}
- --output={{ .Values.output }}
{{- with .Values.clusterName }}
- {{ print "--cluster-name=" . | quote }}
{{- end }}
{{- if .Values.policy }}
- --policy=/etc/whodid/policy/policy.yaml
{{- else }}
- --record={{ .Values.record }}
{{- end }}
{{- /* YAML reads a bare `off` as false, and values that an earlier release kept have none. */}}
- --changes={{ eq (toString .Values.changes) "false" | ternary "off" (.Values.changes | default "safe") }}
- --retention={{ .Values.store.retention }}
- --max-store-size={{ .Values.store.maxSize }}
{{- with .Values.store.minFreeSpace }}
- --min-free-space={{ . }}
{{- end }}
- --query-listen=127.0.0.1:{{ .Values.query.port }}
- --metrics-listen=[$(POD_IP)]:{{ .Values.metrics.port }}
{{- if $otlp.endpoint }}
- {{ print "--otlp-endpoint=" $otlp.endpoint | quote }}
- --otlp-protocol={{ $otlp.protocol }}
- --otlp-signals={{ join "," $otlp.signals }}
{{- end }}
{{- with include "whodid.clickhouse" . | fromJson }}
- {{ print "--clickhouse=" .url | quote }}
{{- with .interval }}
- {{ print "--clickhouse-interval=" . | quote }}
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "whodid.captureEnv" -}}
{{- $otlp := .Values.otlp -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- if and $otlp.endpoint $otlp.headersSecret.name }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef:
      {{- toYaml $otlp.headersSecret | nindent 6 }}
{{- end }}
{{- if include "whodid.exportsWithTls" . }}
- {name: OTEL_EXPORTER_OTLP_CERTIFICATE, value: /etc/whodid/otlp/ca.crt}
{{- if $otlp.tlsSecret.clientCertificate }}
- {name: OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE, value: /etc/whodid/otlp/tls.crt}
- {name: OTEL_EXPORTER_OTLP_CLIENT_KEY, value: /etc/whodid/otlp/tls.key}
{{- end }}
{{- end }}
{{- with include "whodid.clickhouse" . | fromJson }}
{{- with .user }}
- {name: WHODID_CLICKHOUSE_USER, value: {{ quote . }}}
{{- end }}
{{- range .files }}
- {name: {{ .variable }}, value: /etc/whodid/clickhouse/{{ .path }}}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "whodid.ports" -}}
- {name: metrics, containerPort: {{ .Values.metrics.port }}}
# On loopback only. `kubectl whodid` looks this name up.
- {name: query, containerPort: {{ .Values.query.port }}}
{{- end }}

{{- define "whodid.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
# Patient, since a restart is a gap, and a busy control plane is when records matter.
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 5
# `kubectl describe` then shows why it could not start.
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "whodid.captureMounts" -}}
{{- if .Values.policy }}
- {name: policy, mountPath: /etc/whodid/policy, readOnly: true}
{{- end }}
{{- if include "whodid.exportsWithTls" . }}
- {name: otlp-tls, mountPath: /etc/whodid/otlp, readOnly: true}
{{- end }}
{{- if (include "whodid.clickhouse" . | fromJson).files }}
{{- /* With no subPath, so that the kubelet brings a new password to the running pod. */}}
- {name: clickhouse, mountPath: /etc/whodid/clickhouse, readOnly: true}
{{- end }}
{{- end }}

{{- define "whodid.captureVolumes" -}}
{{- $otlp := .Values.otlp -}}
{{- if .Values.policy }}
- name: policy
  configMap: {name: whodid-policy}
{{- end }}
{{- if include "whodid.exportsWithTls" . }}
- name: otlp-tls
  secret: {secretName: {{ quote $otlp.tlsSecret.name }}}
{{- end }}
{{- with (include "whodid.clickhouse" . | fromJson).files }}
- name: clickhouse
  projected:
    {{- /* The agent is root, and the webhook reads as a member of its pod's fsGroup. */}}
    defaultMode: 0440
    sources:
      {{- range . }}
      - secret:
          name: {{ quote .secret }}
          items: [{key: {{ quote .key }}, path: {{ .path }}}]
      {{- end }}
{{- end }}
{{- end }}
