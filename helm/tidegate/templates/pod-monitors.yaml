{{- $components := list }}
{{- if .Values.webhook.enabled }}{{ $components = list "webhook" "sidecars" }}{{ end }}
{{- if .Values.edge.enabled }}{{ $components = append $components "edge" }}{{ end }}
{{- if .Values.scaler.enabled }}{{ $components = append $components "scaler" }}{{ end }}
{{- range $component := .Values.podMonitor.enabled | ternary $components list }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tidegate.metadata" (list $ $component) | nindent 2 }}
    {{- with $.Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- if eq $component "sidecars" }}
  # The rules in deploy/monitoring take a job for a service.
  jobLabel: {{ $.Values.podMonitor.jobLabel | quote }}
  namespaceSelector: {any: true}
  selector:
    matchLabels: {tidegate.io/injected: "true"}
  podMetricsEndpoints:
    - port: tidegate-admin
    - port: tidegate-admin2
    - port: tidegate-admin3
    - port: tidegate-admin4
  {{- else }}
  selector:
    matchLabels:
      {{- include "tidegate.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: tidegate-admin
  {{- end }}
{{- end }}
