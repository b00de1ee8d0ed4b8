{{- if and (include "whodid.isWebhook" .) .Values.webhook.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whodid
  namespace: {{ include "whodid.namespace" . | quote }}
  labels:
    {{- include "whodid.webhook.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "whodid.webhook.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: {{ include "whodid.webhook.port" . }}}
      from:
        # A control plane calls through a tunnel that ends in kube-system, or from addresses of its own.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
        {{- range .Values.webhook.networkPolicy.controlPlaneCIDRs }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    - ports:
        - {port: {{ .Values.metrics.port }}}
{{- end }}
