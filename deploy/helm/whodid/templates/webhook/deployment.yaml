{{- if include "whodid.isWebhook" . }}
{{- $namespace := include "whodid.namespace" . }}
{{- $webhook := .Values.webhook }}
{{- $persistence := $webhook.persistence }}
{{- $scope := include "whodid.webhook.scope" . | fromJson }}
{{- $annotations := include "whodid.podAnnotations" . | fromJson }}
{{- /* The webhook reads its certificate once, and asks only now and then for rights that it lacked. */}}
{{- $_ := set $annotations "checksum/certificate" (get (include "whodid.webhook.secrets" . | fromJson) "tls.crt" | sha256sum) }}
{{- $_ := set $annotations "checksum/rights" ($webhook.watchSecrets | ternary "all" (include "whodid.webhook.groups" .) | sha256sum) }}
{{- if and $persistence.enabled (not $persistence.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: whodid
  namespace: {{ quote $namespace }}
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
  annotations:
    # An upgrade that forgets its values goes back to mode=agent, and must not take the history along.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $persistence.size }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whodid
  namespace: {{ quote $namespace }}
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
spec:
  # Each review goes to one pod, and the join needs them all. A store has one writer too.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "whodid.webhook.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "whodid.webhook.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      serviceAccountName: whodid
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        # OpenShift chooses these itself.
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- range $key := list "nodeSelector" "affinity" "tolerations" }}
      {{- with get $webhook $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: webhook
          {{- include "whodid.image" . | nindent 10 }}
          args:
            - webhook
            - --listen=[$(POD_IP)]:{{ include "whodid.webhook.port" . }}
            - --tls-cert=/etc/whodid/webhook/tls.crt
            - --tls-key=/etc/whodid/webhook/tls.key
            - --path-file=/etc/whodid/webhook/path
            # It records the whole cluster, whichever node it runs on.
            - --node-name=webhook
            - --canary-namespace={{ $namespace }}
            - --exclude-namespace={{ join "," $scope.namespaces }}
            {{- range $flag, $values := dict "include" $webhook.include "exclude-resource" $scope.types "only-group" $scope.groups }}
            {{- with $values }}
            - --{{ $flag }}={{ join "," . }}
            {{- end }}
            {{- end }}
            {{- if ne $webhook.provider "auto" }}
            - --provider={{ trimSuffix "-autopilot" $webhook.provider }}
            {{- end }}
            {{- include "whodid.captureArgs" . | nindent 12 }}
          env:
            {{- include "whodid.captureEnv" . | nindent 12 }}
          ports:
            - {name: reviews, containerPort: {{ include "whodid.webhook.port" . }}}
            {{- include "whodid.ports" . | nindent 12 }}
          # Ready while the last canary has come back.
          {{- include "whodid.probes" . | nindent 10 }}
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: store, mountPath: /var/lib/whodid}
            - {name: webhook, mountPath: /etc/whodid/webhook, readOnly: true}
            {{- with include "whodid.captureMounts" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
      volumes:
        - name: store
          {{- if $persistence.enabled }}
          persistentVolumeClaim: {claimName: {{ $persistence.existingClaim | default "whodid" | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: webhook
          secret: {secretName: whodid-webhook, defaultMode: 0440}
        {{- with include "whodid.captureVolumes" . | trim }}
        {{- nindent 8 . }}
        {{- end }}
{{- end }}
