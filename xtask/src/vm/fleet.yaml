# A pod that brings a Secret back, with its own token. It also serves a page and writes a log.
apiVersion: v1
kind: ServiceAccount
metadata: {name: fleet}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fleet}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, create]}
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
          api() {
            wget -q -T 20 -O /dev/null --no-check-certificate --header 'Content-Type: application/json' \
              --header "Authorization: Bearer $(cat /var/run/secrets/kubernetes.io/serviceaccount/token)" "$@"
          }
          secrets=https://10.0.2.15:6443/api/v1/namespaces/default/secrets
          while sleep 3; do
            echo tick
            api $secrets/app-secret 2>&1 | grep ' 404' && api --post-data '{"metadata": {"name": "app-secret"}}' $secrets
          done
