apiVersion: v2
name: amberbox
description: gVisor sandboxes as a service, on your own PostgreSQL and S3-compatible store
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
