# A pod that brings a Secret back, with its own token. It also serves a page and writes a log.
apiVersion: v1
kind: ServiceAccount
metadata: {name: fleet}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fleet}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fleet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleet}
subjects:
  - {kind: ServiceAccount, name: fleet, namespace: default}
---
apiVersion: v1
kind: Pod
metadata: {name: fleet-7d9c}
spec:
  serviceAccountName: fleet
  nodeName: cp-1
  containers:
    - name: main
      image: localhost/busybox:lab
      command: [sh, -c]
      args:
        - |
          mkdir -p /tmp /www && echo served-by-fleet >/www/index.html && httpd -p 8080 -h /www
          while sleep 5; do echo tick; done &
          export KUBERNETES_SERVICE_HOST=10.0.2.15 KUBERNETES_SERVICE_PORT=6443
          while :; do
            kubectl create secret generic app-secret
            kubectl wait --for=delete --timeout=1h secret/app-secret
          done
      # Importing an image with kubectl in it would take far longer.
      volumeMounts:
        - {name: kubectl, mountPath: /usr/local/bin/kubectl}
        - {name: lib, mountPath: /lib}
        - {name: lib64, mountPath: /lib64}
  volumes:
    - {name: kubectl, hostPath: {path: /bin/kubectl}}
    - {name: lib, hostPath: {path: /lib}}
    - {name: lib64, hostPath: {path: /lib64}}
