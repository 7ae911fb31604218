{{- /* A template, because Helm never upgrades what is in a chart's crds/ directory. */ -}}
{{- range include "tidemark.resources" . | splitList " " }}
{{- if and (ne $.Values.crds.install "never") (not (include "tidemark.crdIsForeign" (dict "root" $ "resource" .))) }}
{{- $crd := printf "files/%s.tidemark.dev.yaml" . | $.Files.Get | required "the chart lacks a CRD: run make crds" | fromYaml }}
{{- $metadata := dict "labels" (include "tidemark.labels" $ | fromYaml) "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ mustMerge $crd (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
