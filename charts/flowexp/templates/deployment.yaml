{{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "flowexp.fullname" .) }}
{{- $installed := get .spec.selector.matchLabels "flowexp.io/installation" }}
{{- if and $installed (ne $installed $.Values.installation) }}
{{- fail (printf "installation cannot change, since it marks this operator's policies on the broker: set it back to %q" $installed) }}
{{- end }}
{{- end }}
{{- $host := contains ":" .Values.listen.host | ternary (printf "[%s]" .Values.listen.host) .Values.listen.host -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "flowexp.metadata" (list .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "flowexp.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "flowexp.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "flowexp.serviceAccount" . }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      # Stopping takes up to 20 s: a write under way, the Lease, then Events.
      terminationGracePeriodSeconds: 30
      containers:
        - name: operator
          image: {{ include "flowexp.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            # Even with one replica: a rollout or a lost node runs two for a while.
            - --leader-elect
            - --installation={{ .Values.installation }}
            - --listen={{ $host }}:{{ .Values.listen.port }}
            - --interval={{ .Values.interval }}
            - --deletion-timeout={{ .Values.deletionTimeout }}
            {{- if hasKey .Values "rescueLimit" }}
            - --rescue-limit={{ int64 .Values.rescueLimit }}
            {{- end }}
            - --log-format={{ .Values.log.format }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: RUST_LOG
              value: {{ .Values.log.level }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.listen.port }}
              protocol: TCP
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            {{- merge (dict "httpGet" (dict "path" $path "port" "http")) (get $.Values $probe | default dict) | toYaml | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $field, $value := dict
            "resources" .Values.resources
            "securityContext" .Values.securityContext
            "volumeMounts" .Values.extraVolumeMounts }}
          {{- with $value }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
      {{- $spread := .Values.topologySpreadConstraints }}
      {{- if and (not $spread) (gt (int .Values.replicaCount) 1) }}
      {{- $pods := dict "matchLabels" (include "flowexp.selector" . | fromYaml) }}
      {{- $spread = list }}
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      {{- $spread = append $spread (dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" $pods) }}
      {{- end }}
      {{- end }}
      {{- range $field, $value := dict
        "affinity" .Values.affinity
        "imagePullSecrets" .Values.imagePullSecrets
        "nodeSelector" .Values.nodeSelector
        "priorityClassName" .Values.priorityClassName
        "securityContext" .Values.podSecurityContext
        "tolerations" .Values.tolerations
        "topologySpreadConstraints" $spread
        "volumes" .Values.extraVolumes }}
      {{- with $value }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
