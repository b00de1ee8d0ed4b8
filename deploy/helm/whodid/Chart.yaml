apiVersion: v2
name: whodid
description: Tells who did what to a Kubernetes cluster, with audit logging off
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [audit, ebpf]
