{{- if not (include "whodid.isWebhook" .) }}
{{- $annotations := include "whodid.podAnnotations" . | fromJson }}
{{- if include "whodid.grantsScc" . }}
{{- /* OpenShift might otherwise admit the pod under other constraints, of a higher priority. */}}
{{- $_ := merge $annotations (dict "openshift.io/required-scc" "privileged") }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: whodid
  namespace: {{ include "whodid.namespace" . | quote }}
  labels:
    {{- include "whodid.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "whodid.selector" . | nindent 6 }}
  # A store has one writer, so the old pod goes before the new one comes.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        {{- merge (include "whodid.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # To find kube-apiserver among the node's processes, and to open its executable.
      hostPID: true
      # Not the node's network: the query API is on loopback, which must be the pod's own.
      hostNetwork: false
      serviceAccountName: whodid
      # The agent never calls the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with include "whodid.nodeSelector" . | fromJson }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "affinity" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: agent
          {{- include "whodid.image" . | nindent 10 }}
          args:
            - agent
            {{- if not .Values.traceOtherClusters }}
            - --cluster-ca=/etc/whodid/cluster/ca.crt
            {{- end }}
            {{- range .Values.alsoTrace }}
            - {{ print "--also-trace=" . | quote }}
            {{- end }}
            {{- include "whodid.captureArgs" . | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- include "whodid.captureEnv" . | nindent 12 }}
          ports:
            {{- include "whodid.ports" . | nindent 12 }}
          # Ready while every API server on the node is traced, and there is at least one.
          {{- include "whodid.probes" . | nindent 10 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # Uprobes need CAP_SYS_ADMIN, and another container's executable needs CAP_SYS_PTRACE.
            # The runtimes' AppArmor and SELinux profiles forbid the latter unless it is privileged.
            privileged: true
            # SELinux's type for a container that may reach into others.
            seLinuxOptions: {type: spc_t}
            # Only root gets those capabilities, and owns the store.
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: store, mountPath: /var/lib/whodid}
            {{- if not .Values.traceOtherClusters }}
            - {name: cluster-ca, mountPath: /etc/whodid/cluster, readOnly: true}
            {{- end }}
            {{- with include "whodid.captureMounts" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
      volumes:
        # On the node, so that the history outlives the pod. Nothing else of the node is mounted.
        - name: store
          hostPath: {path: {{ quote .Values.store.hostPath }}, type: DirectoryOrCreate}
        {{- if not .Values.traceOtherClusters }}
        # Kubernetes puts this in every namespace. It is optional, so that a pod never waits for it.
        - name: cluster-ca
          configMap: {name: kube-root-ca.crt, optional: true}
        {{- end }}
        {{- with include "whodid.captureVolumes" . | trim }}
        {{- nindent 8 . }}
        {{- end }}
{{- end }}
