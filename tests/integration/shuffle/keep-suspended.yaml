# Refuses to resume any Job, and so holds Tidemark between its two patches of a consumer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-suspended
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs]}
  validations:
    - expression: object.spec.suspend || !oldObject.spec.suspend
      message: Jobs stay suspended
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-suspended
spec:
  policyName: keep-suspended
  validationActions: [Deny]
