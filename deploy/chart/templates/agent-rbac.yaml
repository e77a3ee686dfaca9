{{- if .Values.agent.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "tortie.clusterMetadata" "tortie-agent" }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies, servicecidrs]
    verbs: [get, list, watch]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [globalnetworkpolicies, networkpolicies]
    verbs: [list, watch]
  {{- if eq .Values.datastore "kubernetes" }}
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [clusterinformations, felixconfigurations, ipamconfigs, ipamconfigurations, ippools, ipreservations]
    verbs: [get, list, watch]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [ippools]
    verbs: [create]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [blockaffinities, ipamblocks, ipamhandles]
    verbs: [get, list, watch, create, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "tortie.clusterMetadata" "tortie-agent" }}
{{ include "tortie.binding" (list . "ClusterRole" "tortie-agent" "tortie") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "tortie.metadata" (list . "tortie-agent") }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "tortie.metadata" (list . "tortie-agent") }}
{{ include "tortie.binding" (list . "Role" "tortie-agent" "tortie") }}
{{- end }}
