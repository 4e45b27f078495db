# README.md explains each value.

image:
  repository: flowexp
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

installation: default
watchNamespaces: []
connectionNamespaces: []
interval: 10s
deletionTimeout: 2m
rescueLimit: 1000000
log:
  level: info
  format: json
listen:
  host: 0.0.0.0
  port: 8080

crds:
  enabled: true
  keep: true
rbac:
  create: true
  aggregate: true
  secretNames: []
serviceAccount:
  create: true
  name: ""
  annotations: {}

replicaCount: 1
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 512Mi
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

networkPolicy:
  enabled: false
  ingressFrom: []
  egress:
    # DNS; OpenShift's listens on 5353
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
    # The API server
    - ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
    # RabbitMQ's management API, and AMQP for rehearsals
    - ports:
        - {port: 15671, protocol: TCP}
        - {port: 15672, protocol: TCP}
        - {port: 5671, protocol: TCP}
        - {port: 5672, protocol: TCP}

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  relabelings: []
  metricRelabelings: []
prometheusRule:
  enabled: false
  labels: {}
  alertLabels: {}
  runbookUrl: ""
  alerts: {}
dashboard:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
