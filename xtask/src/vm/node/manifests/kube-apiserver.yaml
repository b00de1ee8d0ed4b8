apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
    - name: kube-apiserver
      image: localhost/kube-apiserver:lab
      args:
        # qemu passes this address on to the lab's etcd.
        - --etcd-servers=http://10.0.2.100:2379
        - --advertise-address=10.0.2.15
        - --service-cluster-ip-range=10.96.0.0/16
        - --authorization-mode=Node,RBAC
        - --allow-privileged
        # With no kube-proxy, the server must go from a webhook's Service to its pod by itself.
        - --enable-aggregator-routing
        - --admission-control-config-file=/etc/node/admission.yaml
        # No controller here would take the not-ready taint off again.
        - --disable-admission-plugins=TaintNodesByCondition
        - --client-ca-file=/etc/node/ca.crt
        - --tls-cert-file=/etc/node/server.crt
        - --tls-private-key-file=/etc/node/server.key
        - --kubelet-client-certificate=/etc/node/kubelet-client.crt
        - --kubelet-client-key=/etc/node/kubelet-client.key
        - --kubelet-preferred-address-types=InternalIP
        - --service-account-issuer=https://kubernetes.default.svc
        - --service-account-key-file=/etc/node/sa.pub
        - --service-account-signing-key-file=/etc/node/sa.key
        - --token-auth-file=/etc/node/tokens.csv
      env:
        - {name: GOGC, value: "400"}
      volumeMounts:
        - {name: node, mountPath: /etc/node, readOnly: true}
  volumes:
    - name: node
      hostPath: {path: /etc/node}
