{{- /* The controller's permissions in a watched namespace. */ -}}
{{- define "tidemark.jobRules" }}
  # Create and delete are for the StreamJobs derived from annotated Flink resources.
  - apiGroups: [tidemark.dev]
    resources: [streamjobs]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [tidemark.dev]
    resources: [streamjobs/status]
    verbs: [patch]
  # Never create: a server-side apply would recreate a deleted resource as a stub.
  - apiGroups: [flink.apache.org]
    resources: [flinkdeployments, flinksessionjobs]
    verbs: [list, watch, patch]
  # Never patched: a change of its template would start a blue/green transition.
  - apiGroups: [flink.apache.org]
    resources: [flinkbluegreendeployments]
    verbs: [list, watch]
  # Each job's history.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  # A scale-up is capped by the remaining quota of the job's namespace.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  {{- with .Values.rbac.secretNames }}
  # Without names this rule would cover every Secret.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- end }}

{{- /* Its permissions there for Shuffles. */}}
{{- define "tidemark.shuffleRules" }}
  - apiGroups: [tidemark.dev]
    resources: [shuffles]
    verbs: [get, list, watch]
  - apiGroups: [tidemark.dev]
    resources: [shuffles/status]
    verbs: [update]
  # Tidemark deletes no Job. OwnerReferencesPermissionEnforcement requires that verb to make a Shuffle
  # an owner of its consumer. List finds the consumers of deleted Shuffles.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, patch, delete]
  # The producers' termination messages.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Signalling to consumers that the producers are done.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- end }}

{{- /* Its permissions in its own namespace, which it may not watch. */}}
{{- define "tidemark.ownRules" }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "tidemark.name" . | quote }}]
    verbs: [get, update]
  # Kubernetes cannot limit this verb by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [tidemark-freeze]
    verbs: [get]
{{- end }}

{{- /* A role and its binding: in .namespace, or without one in the whole cluster. */ -}}
{{- define "tidemark.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (include "tidemark.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include .rules .root }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tidemark.serviceAccount" .root }}
    namespace: {{ .root.Release.Namespace }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "tidemark.name" . }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "tidemark.grant" (dict "root" $ "name" $name "namespace" . "rules" "tidemark.jobRules") }}
{{- if ($.Values.shuffle).enabled }}
{{- include "tidemark.grant" (dict "root" $ "name" (print $name "-shuffles") "namespace" . "rules" "tidemark.shuffleRules") }}
{{- end }}
{{- end }}
{{- include "tidemark.grant" (dict "root" $ "name" (print $name "-own") "namespace" .Release.Namespace "rules" "tidemark.ownRules") }}
{{- end }}
