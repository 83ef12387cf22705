{{- $api := list . "api" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "amberbox.metadata" $api | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "amberbox.selector" $api | nindent 6 }}
  template:
    {{- include "amberbox.pod" $api | nindent 4 }}
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "amberbox.selector" $api | nindent 14 }}
      containers:
        - args:
            - serve
            - --listen=:7340
            {{- include "amberbox.args" $api | nindent 12 }}
          {{- include "amberbox.container" $api | nindent 10 }}
          env:
            {{- include "amberbox.env" $api | nindent 12 }}
          ports:
            - {name: api, containerPort: 7340}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            {{- /* The Service goes on sending requests for a moment. */}}
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            {{- include "amberbox.volumeMounts" $api | nindent 12 }}
      volumes:
        {{- include "amberbox.volumes" $api | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "amberbox.metadata" $api | nindent 2 }}
  {{- with .Values.api.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.api.service.type }}
  selector:
    {{- include "amberbox.selector" $api | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.api.service.port }}, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "amberbox.metadata" $api | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "amberbox.selector" $api | nindent 6 }}
