{{- range $component := list "webhook" "edge" }}
{{- $own := get $.Values $component }}
{{- if and $own.enabled (gt (int $own.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tidegate.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tidegate.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
