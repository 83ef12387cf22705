{{- $node := list . "node" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "amberbox.metadata" $node | nindent 2 }}
spec:
  updateStrategy:
    {{- /* One at a time, so that its sandboxes have somewhere to go. Two pods cannot share a data folder. */}}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "amberbox.selector" $node | nindent 6 }}
  template:
    {{- include "amberbox.pod" $node | nindent 4 }}
      terminationGracePeriodSeconds: {{ int .Values.node.drainSeconds }}
      containers:
        - args:
            - node
            - --listen=:7341
            - --advertise=[$(POD_IP)]:7341
            - --name=$(NODE_NAME)
            - --data-dir=/var/lib/amberbox
            - --drain-on-stop
            {{- include "amberbox.args" $node | nindent 12 }}
          {{- include "amberbox.container" $node | nindent 10 }}
          {{- /* The default is under /dev, which is the host's. */}}
          terminationMessagePath: /run/termination-log
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- include "amberbox.env" $node | nindent 12 }}
          ports:
            - {name: node, containerPort: 7341}
          securityContext: {privileged: true, runAsUser: 0}
          {{- /* A first start may build the base image. */}}
          startupProbe:
            httpGet: {path: /healthz, port: node, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /healthz, port: node, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/amberbox}
            - {name: dev, mountPath: /dev}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- include "amberbox.volumeMounts" $node | nindent 12 }}
      volumes:
        - {name: data, hostPath: {path: {{ quote .Values.node.dataDir }}, type: DirectoryOrCreate}}
        {{- /* Loop devices appear there after the pod has started. */}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- include "amberbox.volumes" $node | nindent 8 }}
