apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tidemark.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidemark.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A standby is ready, so a new pod is available before an old one terminates.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "tidemark.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "tidemark.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tidemark.serviceAccount" . }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tidemark.selector" . | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      containers:
        - name: tidemark
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen=0.0.0.0:8080
            - --log-format={{ .Values.log.format }}
            {{- /* The same Lease whatever is watched, so that an upgrade never has two leaders. */}}
            - --lease-name={{ include "tidemark.name" . }}
            - --lease-namespace={{ .Release.Namespace }}
            {{- range .Values.watchNamespaces }}
            - {{ printf "--watch-namespace=%s" . | quote }}
            {{- end }}
            {{- with .Values.shardSelector }}
            - {{ printf "--selector=%s" . | quote }}
            {{- end }}
            {{- if .Values.metrics.perVertex }}
            - --vertex-metrics
            {{- end }}
            {{- range .Values.allowHosts }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
            {{- range $key, $value := .Values.defaults }}
            {{- /* Helm reads numbers as floats, and would print 1000000 as 1e+06. */}}
            - {{ printf "--set=%s=%s" $key (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
            {{- end }}
          env:
            - name: RUST_LOG
              value: {{ .Values.log.level | quote }}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
