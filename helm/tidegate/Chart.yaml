apiVersion: v2
name: tidegate
description: Injects the Tidegate admission-control proxy as a sidecar, or runs it at the edge
type: application
version: 0.2.0
appVersion: 0.2.0
# Before 1.33, a sidecar's ports do not reach EndpointSlices.
kubeVersion: ">=1.33.0-0"
