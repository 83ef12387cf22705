# docs/cluster.md says how to install this chart. It makes no Secret, and takes no secret as a value.

image:
  # Required: an image built from Amberbox's Dockerfile.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the Secret made from the folder that "amberbox cluster init DIR" wrote:
#   kubectl create secret generic amberbox-cluster --from-file=DIR
clusterSecret: ""

database:
  # Required: the Secret that has PostgreSQL's URL.
  secret: ""
  key: url

objectStore:
  # Required: such as s3://amberbox?endpoint=https://s3.example.com
  url: ""
  # The Secret that has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it out if the service account gives access.
  secret: ""

# An existing service account for all pods. They never call Kubernetes.
serviceAccountName: ""

# Flags of both the replicas and the nodes, without their dashes. A list repeats its flag.
#   preview-domain: preview.example.com
#   sizes: 'tiny = {cpus = 1, memory = "512MiB", disk = "5GiB"}'
settings:
  log-format: json

api:
  replicas: 2
  # Flags of "amberbox serve" alone.
  settings: {}
  service:
    type: ClusterIP
    port: 7340
    annotations: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

node:
  # On each host. It holds the node's identity, its disks and its images, and outlives the pod.
  dataDir: /var/lib/amberbox
  # How long a node that is told to stop has to move its sandboxes away. Those that are left lose their processes.
  drainSeconds: 1800
  # Flags of "amberbox node" alone, such as pool-size or egress-allow-cidr.
  settings: {}
  # These cover the node's own process. Its sandboxes have cgroups outside the pod's, which Kubernetes does not count.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  # Give a flag that holds a password, such as egress-proxy, as its AMBERBOX_ variable with valueFrom.
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  # Nodes are privileged, and run only on the hosts that you give this label.
  nodeSelector:
    amberbox/node: "true"
  tolerations: []
  affinity: {}
  priorityClassName: ""

metrics:
  # Adds a ServiceMonitor for the replicas and a PodMonitor for the nodes. They need the Prometheus operator.
  monitors: false
  # The Secret that has a read-only key of the operator's account.
  secret: ""
  key: key
  interval: 30s
  labels: {}
