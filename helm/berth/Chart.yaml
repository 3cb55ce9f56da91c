apiVersion: v2
name: berth
description: A Kubernetes scheduler for AI accelerators whose every decision can be explained, audited and replayed
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, gpu, npu, gang-scheduling]
