{{- define "amberbox.name" -}}
{{ ternary .Release.Name (printf "%s-amberbox" .Release.Name) (contains "amberbox" .Release.Name) | trunc 58 | trimSuffix "-" }}
{{- end }}

{{/* The others take a list of the chart's root and a component, "api" or "node". */}}

{{- define "amberbox.selector" -}}
app.kubernetes.io/name: amberbox
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* It ends with the labels, so that more can follow. */}}
{{- define "amberbox.metadata" -}}
{{- $root := first . -}}
name: {{ include "amberbox.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "amberbox.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version }}
{{- end }}

{{/* It ends inside the pod's spec. */}}
{{- define "amberbox.pod" -}}
{{- $values := (first .).Values -}}
{{- $own := get $values (last .) -}}
metadata:
  labels:
    {{- include "amberbox.selector" . | nindent 4 }}
  {{- with $own.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  {{- /* A Service's variables could be taken for settings. */}}
  enableServiceLinks: false
  {{- with $values.serviceAccountName }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $own $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "amberbox.container" -}}
{{- $values := (first .).Values -}}
name: {{ last . }}
image: "{{ required "set image.repository to an image built from Amberbox's Dockerfile" $values.image.repository }}:{{ required "set image.tag" $values.image.tag }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
resources: {{ toJson (get $values (last .)).resources }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with $values.objectStore.secret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
{{- /* Not /healthz, which fails while the database is away: a restart would not help, and would end a node's sandboxes. */}}
livenessProbe:
  tcpSocket: {port: {{ last . }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- define "amberbox.args" -}}
{{- $values := (first .).Values -}}
{{- $own := (get $values (last .)).settings -}}
{{- if not (regexMatch "^s3://[^@/?]+([/?][^@]*)?$" $values.objectStore.url) }}
{{- fail "set objectStore.url to a URL such as s3://amberbox?endpoint=https://s3.example.com, with no credentials in it" }}
{{- end -}}
- --cluster-dir=/etc/amberbox/cluster
- {{ printf "--object-store=%s" $values.objectStore.url | quote }}
{{- range $name := list "sizes" "plans" }}
{{- if hasKey $own $name }}
{{- fail (printf "%s must be the same everywhere: move it to the top-level settings" $name) }}
{{- end }}
{{- end }}
{{- range $name, $value := mergeOverwrite (deepCopy $values.settings) $own }}
{{- if has $name (list "database-url" "object-store" "cluster-dir" "data-dir" "listen" "advertise" "name" "drain-on-stop" "tls-cert" "tls-key") }}
{{- fail (printf "%s cannot be among the settings: the chart decides it, from the values that values.yaml lists" $name) }}
{{- end }}
{{- if and (eq $name "egress-proxy") (contains "@" (toString $value)) }}
{{- fail "egress-proxy has a password: give it in node.env, as AMBERBOX_EGRESS_PROXY with valueFrom" }}
{{- end }}
{{- range ternary $value (list $value) (kindIs "slice" $value) }}
- {{ printf "--%s=%s" $name (ternary . (toJson .) (kindIs "string" .)) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "amberbox.env" -}}
{{- $values := (first .).Values -}}
- name: AMBERBOX_DATABASE_URL
  valueFrom:
    secretKeyRef:
      name: {{ required "set database.secret to the name of a Secret that has PostgreSQL's URL" $values.database.secret | quote }}
      key: {{ quote $values.database.key }}
{{- range (get $values (last .)).env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "amberbox.volumeMounts" -}}
- {name: cluster, mountPath: /etc/amberbox/cluster, readOnly: true}
{{- range (get (first .).Values (last .)).volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "amberbox.volumes" -}}
{{- $values := (first .).Values -}}
- name: cluster
  secret:
    secretName: {{ required "set clusterSecret to the name of a Secret made from the folder of 'amberbox cluster init'" $values.clusterSecret | quote }}
    defaultMode: 288 # 0440
{{- range (get $values (last .)).volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}
