# `agent` runs eBPF probes on the control-plane nodes. `webhook` runs one unprivileged pod, and works on managed clusters.
mode: agent

image:
  # No image is published. Build one, and load it on the nodes or push it to your registry.
  repository: localhost/whodid
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

namespace:
  # Where the agents run. Empty for the release's namespace, or `whodid` if that is `default`.
  name: ""
  # If that is not the release's namespace: create it, with the Pod Security label that the mode needs.
  create: true

# The cluster's name in each record. Empty for one made from its certificate authority.
clusterName: ""
# More servers to trace, by their program's name, such as openshift-apiserver. They must be built on k8s.io/apiserver.
alsoTrace: []
# Also trace other clusters' API servers that run on these nodes, as those of vcluster and Kamaji do.
# They are told apart by this cluster's certificate authority.
traceOtherClusters: false
# `writes` or `all`.
record: writes
# An audit.k8s.io/v1 Policy, in place of `record`: as YAML here, or with --set-file policy=FILE.
policy: null
# Which fields each update changed: `safe` with the values on an allow list, `paths` with no values,
# or `off`. Unless it is off, objects pass through the agent's memory, Secrets too.
changes: safe
# What goes to the pod's log beside diagnostics: none, json, text or audit.
# Whoever may read the log can then read the records.
output: none

store:
  hostPath: /var/lib/whodid
  retention: 14d
  maxSize: 1GiB
  # Empty for 1 GiB or 5% of the disk, whichever is less.
  minFreeSpace: ""

otlp:
  # Such as https://collector.monitoring:4318. Empty for no export.
  endpoint: ""
  # http/protobuf or grpc.
  protocol: http/protobuf
  # traces, logs or both.
  signals: [traces]
  # A Secret in the agents' namespace, whose value is like `authorization=Bearer%20abc,tenant=a`.
  headersSecret:
    name: ""
    key: headers
  # A Secret with the collector's ca.crt. With clientCertificate, it has tls.crt and tls.key too.
  tlsSecret:
    name: ""
    clientCertificate: false

clickhouse:
  # Such as https://clickhouse.example:8443/whodid, with no user or password. Empty for no export. It needs clusterName.
  url: ""
  user: ""
  # A Secret in the agents' namespace. It is mounted as a file, so a new password needs no restart.
  passwordSecret:
    name: ""
    key: password
  # A Secret with the server's certificate authority. With no name, the image's public ones are trusted.
  caSecret:
    name: ""
    key: ca.crt
  # How often to send. Empty for 1s.
  interval: ""

metrics:
  # Serves /metrics, and the probes' /healthz and /readyz, on the pod's address. It serves no records.
  port: 9464
  # The prometheus.io/scrape and prometheus.io/port annotations.
  annotations: true
  # A PodMonitor, for the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}

query:
  # On the pod's loopback, for `kubectl whodid`.
  port: 9465

# RBAC subjects who may ask, such as {kind: Group, name: sre}. They can read every record.
readers: []

resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    cpu: "1"
    memory: 256Mi

# Control-plane nodes, by any value of their label: kubeadm leaves it empty, and k3s sets it to "true".
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
            - &architectures {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
        # The older name, which is the only one on some OpenShift clusters.
        - matchExpressions:
            - {key: node-role.kubernetes.io/master, operator: Exists}
            - *architectures
        # RKE.
        - matchExpressions:
            - {key: node-role.kubernetes.io/controlplane, operator: Exists}
            - *architectures
        - matchExpressions:
            - {key: node.kubernetes.io/microk8s-controlplane, operator: Exists}
            - *architectures
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/controlplane, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
# Have the notes say which nodes get an agent, or that the webhook's volume has no class. Turn it off if whoever
# installs may not list nodes and StorageClasses.
checkNodes: true
# Let the agents' service account use OpenShift's `privileged` SecurityContextConstraints. It does nothing on
# other clusters. Turn it off if whoever installs may not grant that.
grantPrivilegedScc: true
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# With mode=webhook. It does not use alsoTrace, traceOtherClusters, store.hostPath, resources, affinity, nodeSelector or tolerations.
webhook:
  # Whose traps to name if the API server does not call: auto, eks, gke, aks or other.
  # gke-autopilot also keeps the rules to what Autopilot allows.
  provider: auto
  # Confirm writes to Secrets at once. whodid may then read every Secret, and every type that is installed later.
  watchSecrets: false
  # Without that: API groups to watch beside Kubernetes' own and those of the CRDs that Helm finds.
  watchGroups: []
  # Record these too: leases, events, node-status.
  include: []
  # Leave these out, beside its own namespace. A type is named as in `secrets` or `widgets.example.com`.
  excludeNamespaces: []
  excludeResources: []
  # Empty for 10250, which a private GKE cluster can reach, or 10260 with hostNetwork. Fargate needs 10260 too.
  port: null
  # For EKS with an overlay network, whose pods the control plane cannot reach.
  hostNetwork: false
  networkPolicy:
    enabled: true
    # Who may send reviews, beside the pods in kube-system. Some network plugins take these blocks to include pods.
    controlPlaneCIDRs: [0.0.0.0/0, "::/0"]
  persistence:
    enabled: true
    # Leave room above store.maxSize.
    size: 2Gi
    # Empty for the default class.
    storageClass: ""
    existingClaim: ""
  # There is no limit on CPU, since writes would wait while the pod is throttled.
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      memory: 384Mi
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  tolerations: []

# More flags for `whodid agent` or `whodid webhook`, and more variables, such as OTEL_RESOURCE_ATTRIBUTES.
extraArgs: []
extraEnv: []
