# The account under which Spark's driver starts and removes its executors.
# kubectl apply --namespace NAMESPACE -f docker/kubernetes.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lipreading
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lipreading
rules:
  # On exit, the driver deletes all four kinds by label, even if it made none.
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lipreading
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: lipreading }
subjects:
  - { kind: ServiceAccount, name: lipreading }
