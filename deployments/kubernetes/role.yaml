# What the account that runs a pipeline with `kind: kubernetes` needs, in the pods' namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: woodlot}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}   # From outside only.
