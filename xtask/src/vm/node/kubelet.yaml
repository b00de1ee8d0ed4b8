apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/node/manifests
tlsCertFile: /etc/node/server.crt
tlsPrivateKeyFile: /etc/node/server.key
authentication:
  x509: {clientCAFile: /etc/node/ca.crt}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
registerWithTaints:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
# The guest has no iptables, and its root is a tmpfs.
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
imageGCLowThresholdPercent: 99
# A quota that was made for a real CPU would starve a pod on an emulated one.
cpuCFSQuota: false
