{{- range $component, $port := dict "webhook" "https" "edge" "gate" "scaler" "" }}
{{- if and $.Values.networkPolicy.enabled (get $.Values $component).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tidegate.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tidegate.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if $port }}
    # From anywhere: no selector can name the API server, or an edge's clients.
    - ports: [{port: {{ $port }}}]
    {{- end }}
    - ports: [{port: tidegate-admin}]
      from: {{ toJson $.Values.networkPolicy.adminFrom }}
{{- end }}
{{- end }}
