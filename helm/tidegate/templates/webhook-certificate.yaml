{{- if .Values.webhook.enabled }}
{{- $this := list . "webhook" }}
{{- $name := include "tidegate.name" $this }}
{{- if not .Values.webhook.certManager.enabled }}
# The webhook fills this in.
apiVersion: v1
kind: Secret
metadata:
  {{- include "tidegate.metadata" (list . "webhook-tls") | nindent 2 }}
{{- else }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tidegate.metadata" $this | nindent 2 }}
spec:
  secretName: {{ $name }}-issued
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.webhook.certManager.issuerRef | default (dict "name" $name) | toJson }}
{{- if not .Values.webhook.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tidegate.metadata" $this | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
{{- end }}
