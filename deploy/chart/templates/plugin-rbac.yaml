# The plugin on each host acts as this account. No pod runs as it.
apiVersion: v1
kind: ServiceAccount
{{ include "tortie.metadata" (list . "tortie-plugin") }}
automountServiceAccountToken: false
{{- if not .Values.sidecar.enabled }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
{{ include "tortie.metadata" (list . "tortie-plugin-token") }}
  annotations:
    kubernetes.io/service-account.name: tortie-plugin
    # Nodes still use it while a change to the sidecar rolls out. Kubernetes deletes it with the account.
    helm.sh/resource-policy: keep
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "tortie.clusterMetadata" "tortie-plugin" }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- if eq .Values.datastore "kubernetes" }}
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [clusterinformations, ipamconfigs, ipamconfigurations, ippools, ipreservations]
    verbs: [get, list]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [blockaffinities, ipamblocks, ipamhandles]
    verbs: [get, list, create, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "tortie.clusterMetadata" "tortie-plugin" }}
{{ include "tortie.binding" (list . "ClusterRole" "tortie-plugin" "tortie-plugin") }}
