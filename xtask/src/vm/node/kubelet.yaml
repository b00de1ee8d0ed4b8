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
# An emulated CPU is some twenty times slower, which a quota made for a real one would starve.
cpuCFSQuota: false
