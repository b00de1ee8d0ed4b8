# whodid's proxy as a shared service, for a cluster whose control plane is not yours.
# It records only the clients whose kubeconfig points at it. docs/proxy.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: whodid-proxy
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: whodid-proxy, namespace: whodid-proxy}
---
# To read the cluster's client CA. Callers with a token need no more: it is passed on as it came.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: whodid-proxy, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: whodid-proxy, namespace: whodid-proxy}
---
# For callers with a client certificate. This is as powerful as cluster-admin, so leave it and its
# binding out if everyone uses tokens.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: whodid-proxy}
rules:
  # A certificate cannot be passed on, so the proxy acts as the caller that it has verified.
  - {apiGroups: [""], resources: [users, groups, serviceaccounts], verbs: [impersonate]}
  - {apiGroups: [authentication.k8s.io], resources: ["*"], verbs: [impersonate]}
  # To ask whether such a caller may use --as.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: whodid-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: whodid-proxy}
subjects:
  - {kind: ServiceAccount, name: whodid-proxy, namespace: whodid-proxy}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: whodid-proxy, namespace: whodid-proxy}
spec:
  # A store has one writer.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: whodid-proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: whodid-proxy}
    spec:
      serviceAccountName: whodid-proxy
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: proxy
          image: localhost/whodid:0.1.0
          args:
            - proxy
            - --listen=:6443
            - --tls-cert=/etc/whodid/tls.crt
            - --tls-key=/etc/whodid/tls.key
            - --data-dir=/var/lib/whodid
            - --metrics-listen=:9464
            - --output=json
          ports:
            - {name: https, containerPort: 6443}
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/whodid, readOnly: true}
            - {name: store, mountPath: /var/lib/whodid}
      volumes:
        - name: tls
          secret: {secretName: whodid-proxy-tls}
        # Use a PersistentVolumeClaim to keep the history when the pod is replaced.
        - name: store
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: whodid-proxy, namespace: whodid-proxy}
spec:
  # Expose it at the TCP level. An ingress that ends TLS would drop client certificates.
  selector: {app.kubernetes.io/name: whodid-proxy}
  ports:
    - {name: https, port: 443, targetPort: https}
