# The chart with its default values. `cargo xtask manifest` writes this file.
---
# Source: whodid/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "whodid"
  labels:
    app.kubernetes.io/name: whodid
    app.kubernetes.io/instance: "whodid"
    app.kubernetes.io/version: "0.1.0"
    # The agent is privileged, which no other level admits.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
  annotations:
    # OpenShift would otherwise add the cluster's default selector, which usually names the workers.
    openshift.io/node-selector: ""
---
# Source: whodid/templates/account.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: whodid
  namespace: "whodid"
  labels:
    app.kubernetes.io/name: whodid
    app.kubernetes.io/instance: "whodid"
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
# Source: whodid/templates/account.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: whodid-agent
  namespace: "whodid"
  labels:
    app.kubernetes.io/name: whodid
    app.kubernetes.io/instance: "whodid"
    app.kubernetes.io/version: "0.1.0"
rules:
  # OpenShift admits a privileged pod only if its service account has this. Other clusters have no such type.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
# Source: whodid/templates/reader.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: whodid-reader
  namespace: "whodid"
  labels:
    app.kubernetes.io/name: whodid
    app.kubernetes.io/instance: "whodid"
    app.kubernetes.io/version: "0.1.0"
rules:
  # To find the agents.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # To reach their loopback. A WebSocket starts as a get, and newer servers ask for create too.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
# Source: whodid/templates/reader.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: whodid-reader
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: whodid
    app.kubernetes.io/instance: "whodid"
    app.kubernetes.io/version: "0.1.0"
rules:
  # To count the API servers, so that an answer can say if one has no agent.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
---
# Source: whodid/templates/account.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: whodid-agent
  namespace: "whodid"
  labels:
    app.kubernetes.io/name: whodid
    app.kubernetes.io/instance: "whodid"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: whodid-agent}
subjects:
  - {kind: ServiceAccount, name: whodid, namespace: "whodid"}
---
# Source: whodid/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: whodid
  namespace: "whodid"
  labels:
    app.kubernetes.io/name: whodid
    app.kubernetes.io/instance: "whodid"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: whodid
      app.kubernetes.io/instance: "whodid"
  # A store has one writer, so the old pod goes before the new one comes.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: whodid
        app.kubernetes.io/name: whodid
        app.kubernetes.io/version: 0.1.0
      annotations:
        openshift.io/required-scc: privileged
        prometheus.io/port: "9464"
        prometheus.io/scrape: "true"
    spec:
      # To find kube-apiserver among the node's processes, and to open its executable.
      hostPID: true
      # Not the node's network: the query API is on loopback, which must be the pod's own.
      hostNetwork: false
      serviceAccountName: whodid
      # The agent never calls the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
            - matchExpressions:
              - key: node-role.kubernetes.io/master
                operator: Exists
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
            - matchExpressions:
              - key: node-role.kubernetes.io/controlplane
                operator: Exists
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
            - matchExpressions:
              - key: node.kubernetes.io/microk8s-controlplane
                operator: Exists
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
      tolerations:
        - key: node-role.kubernetes.io/control-plane
          operator: Exists
        - key: node-role.kubernetes.io/master
          operator: Exists
        - key: node-role.kubernetes.io/controlplane
          operator: Exists
        - key: node-role.kubernetes.io/etcd
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
      containers:
        - name: agent
          image: "localhost/whodid:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --cluster-ca=/etc/whodid/cluster/ca.crt
            - --output=none
            - --record=writes
            - --changes=safe
            - --retention=14d
            - --max-store-size=1GiB
            - --query-listen=127.0.0.1:9465
            - --metrics-listen=[$(POD_IP)]:9464
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: metrics, containerPort: 9464}
            # On loopback only. `kubectl whodid` looks this name up.
            - {name: query, containerPort: 9465}
          # Ready while every API server on the node is traced, and there is at least one.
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
          resources:
            limits:
              cpu: "1"
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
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
            - {name: cluster-ca, mountPath: /etc/whodid/cluster, readOnly: true}
      volumes:
        # On the node, so that the history outlives the pod. Nothing else of the node is mounted.
        - name: store
          hostPath: {path: "/var/lib/whodid", type: DirectoryOrCreate}
        # Kubernetes puts this in every namespace. It is optional, so that a pod never waits for it.
        - name: cluster-ca
          configMap: {name: kube-root-ca.crt, optional: true}
