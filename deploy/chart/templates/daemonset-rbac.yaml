# The DaemonSet's pods run as this account.
apiVersion: v1
kind: ServiceAccount
{{ include "tortie.metadata" (list . "tortie") }}
{{- if .Values.sidecar.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "tortie.metadata" (list . "tortie") }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [tortie-plugin]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "tortie.metadata" (list . "tortie") }}
{{ include "tortie.binding" (list . "Role" "tortie" "tortie") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "tortie.metadata" (list (dict "Release" (dict "Namespace" "kube-system")) "tortie-pod-ranges") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kube-proxy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "tortie.metadata" (list (dict "Release" (dict "Namespace" "kube-system")) "tortie-pod-ranges") }}
{{ include "tortie.binding" (list . "Role" "tortie-pod-ranges" "tortie") }}
{{- if eq .Values.datastore "kubernetes" }}
---
# It creates what is missing, and has no right to change or delete a CRD or a pool.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "tortie.clusterMetadata" "tortie" }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
    resourceNames:
      - blockaffinities.crd.projectcalico.org
      - clusterinformations.crd.projectcalico.org
      - ipamblocks.crd.projectcalico.org
      - ipamconfigs.crd.projectcalico.org
      - ipamhandles.crd.projectcalico.org
      - ippools.crd.projectcalico.org
      - ipreservations.crd.projectcalico.org
      - ippools.projectcalico.org
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [ippools]
    verbs: [list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "tortie.clusterMetadata" "tortie" }}
{{ include "tortie.binding" (list . "ClusterRole" "tortie" "tortie") }}
{{- end }}
