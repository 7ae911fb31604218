{{- if and .Values.podDisruptionBudget (gt (int .Values.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tidemark.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidemark.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # Unhealthy pods must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tidemark.selector" . | nindent 6 }}
{{- end }}
