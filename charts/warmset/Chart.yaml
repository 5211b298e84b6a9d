apiVersion: v2
name: warmset
description: A CSI driver that serves datasets in object storage from each node's own disk
type: application
version: 0.1.0
appVersion: 0.1.0
# For scheduling gates, webhook match conditions and the preStop sleep.
kubeVersion: ">=1.30.0-0"
keywords: [csi, cache, s3, machine-learning]
