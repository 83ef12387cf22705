{{- if .Values.metrics.monitors }}
{{- range $component, $kind := dict "api" "ServiceMonitor" "node" "PodMonitor" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  {{- include "amberbox.metadata" (list $ $component) | nindent 2 }}
    {{- with $.Values.metrics.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "amberbox.selector" (list $ $component) | nindent 6 }}
  {{ ternary "endpoints" "podMetricsEndpoints" (eq $component "api") }}:
    - port: {{ $component }}
      interval: {{ $.Values.metrics.interval }}
      authorization:
        credentials:
          name: {{ required "set metrics.secret to the name of a Secret that has a read-only key of the operator's account" $.Values.metrics.secret | quote }}
          key: {{ quote $.Values.metrics.key }}
      {{- if eq $component "node" }}
      scheme: https
      tlsConfig:
        serverName: amberbox-cluster
        ca:
          secret: {name: {{ quote $.Values.clusterSecret }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}
