{{- if contains "PRIVATE KEY" .Values.trustedKeys }}
{{- fail "trustedKeys holds a private key; give its public half, *.pub.pem" }}
{{- end }}
{{- if and .Values.trustedKeys (not (contains "-----BEGIN PUBLIC KEY-----" .Values.trustedKeys)) }}
{{- fail "trustedKeys must be the PEM text itself; use --set-file" }}
{{- end }}
{{- with .Values.trustedKeys }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidegate.metadata" (list $ "keys") | nindent 2 }}
data:
  trusted.pub.pem: {{ quote . }}
{{- end }}
