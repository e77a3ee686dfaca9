{{/* The metadata of a namespaced object: (list $ NAME). */}}
{{- define "tortie.metadata" -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: tortie
{{- end }}

{{/* The metadata of a cluster-wide object, given its name. */}}
{{- define "tortie.clusterMetadata" -}}
metadata:
  name: {{ . }}
  labels:
    app.kubernetes.io/name: tortie
{{- end }}

{{/* Binds a role to one of our service accounts: (list $ KIND ROLE ACCOUNT). */}}
{{- define "tortie.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 }}
subjects:
  - kind: ServiceAccount
    name: {{ index . 3 }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "tortie.image" -}}
{{- with .Values.image -}}
image: {{ printf "%s/%s:%s" (trimSuffix "/" .registry) .repository (.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* A container's rights, given the one capability that it keeps. */}}
{{- define "tortie.securityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [{{ . }}]
{{- end }}

{{/* What each of install-cni's containers has. The CNI folders are not always root's. */}}
{{- define "tortie.container" -}}
{{ include "tortie.image" . }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{ include "tortie.securityContext" "DAC_OVERRIDE" }}
{{- end }}

{{/* The installer's view of the host. Each folder is under /host, so that none hides another. */}}
{{- define "tortie.mounts" -}}
- {name: cni-bin, mountPath: /host/opt/cni/bin}
- {name: cni-conf, mountPath: /host/etc/cni/net.d}
{{- if not .Values.uninstall }}
- {name: template, mountPath: /etc/tortie, readOnly: true}
{{- range $index, $_ := .Values.cni.searchDirs }}
- {name: cni-search-{{ $index }}, mountPath: {{ printf "/host/search%s" . | quote }}, readOnly: true}
{{- end }}
{{- if eq .Values.datastore "etcd" }}
- {name: etcd-tls, mountPath: /calico-secrets, readOnly: true}
{{- end }}
{{- if eq .Values.provider "canal" }}
- {name: flannel, mountPath: /run/flannel, readOnly: true}
{{- end }}
{{- if not .Values.sidecar.enabled }}
- {name: plugin-token, mountPath: /plugin-token, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{/* The variables that install-cni and the agent share, then install-cni's own. */}}
{{- define "tortie.settings" -}}
{{- if eq .Values.datastore "etcd" -}}
DATASTORE_TYPE: etcdv3
ETCD_ENDPOINTS: {{ join "," .Values.etcd.endpoints | required "datastore is etcd, so list its servers in etcd.endpoints" | quote }}
{{- else -}}
DATASTORE_TYPE: kubernetes
{{- end }}
# With both empty, the ranges come from kubeadm's or kube-proxy's config.
CALICO_IPV4POOL_CIDR: {{ .Values.pool.ipv4 | quote }}
CALICO_IPV6POOL_CIDR: {{ .Values.pool.ipv6 | quote }}
{{- if .Values.apiServer.host }}
KUBERNETES_SERVICE_HOST: {{ .Values.apiServer.host | quote }}
KUBERNETES_SERVICE_PORT: {{ .Values.apiServer.port | quote }}
{{- end }}
{{- /* flannel's own config, 10-flannel.conflist, must sort after ours. */}}
CNI_CONF_NAME: {{ .Values.cni.confName | default (eq .Values.provider "canal" | ternary "10-canal.conflist" "10-tortie.conflist") | quote }}
CNI_NET_DIR: {{ .Values.cni.confDir | quote }}
CNI_NETWORK_CONFIG_FILE: /etc/tortie/conflist
{{- with .Values.cni.searchDirs }}
CNI_SEARCH_DIRS: {{ printf "/host/search%s" (join ":/host/search" .) | quote }}
{{- end }}
CALICO_CNI_SERVICE_ACCOUNT: tortie-plugin
{{- end }}

{{/* The network config, with install-cni's placeholders: (list $ WITH_AGENT). */}}
{{- define "tortie.conflist" -}}
{{- $withAgent := last . }}
{{- with first . }}
{{- $entry := dict
  "type" "tortie"
  "nodename" "__KUBERNETES_NODE_NAME__"
  "datastore_type" "__DATASTORE_TYPE__"
  "mtu" .Values.cni.mtu
  "kubernetes" (dict "kubeconfig" "__KUBECONFIG_FILEPATH__")
  "policy" (dict "type" "k8s")
  "ipam" (dict "type" "tortie-ipam" "assign_ipv4" "__ASSIGN_IPV4__" "assign_ipv6" "__ASSIGN_IPV6__")
}}
{{- if eq .Values.datastore "etcd" }}
{{- range list "etcd_endpoints" "etcd_ca_cert_file" "etcd_cert_file" "etcd_key_file" }}
{{- $_ := set $entry . (printf "__%s__" (upper .)) }}
{{- end }}
{{- end }}
{{- if include "tortie.usesPodCidr" . }}
{{- $_ := set $entry.ipam "ranges" (list (list (dict "subnet" "usePodCidr")) (list (dict "subnet" "usePodCidrIPv6"))) }}
{{- end }}
{{- if and (eq .Values.provider "canal") (not .Values.cni.mtu) }}
{{- $_ := set $entry "mtu" "__FLANNEL_MTU__" }}
{{- end }}
{{- if $withAgent }}
{{- $_ := set $entry "capabilities" (dict "portMappings" true) }}
{{- $_ := set $entry "require_mtu_file" (eq .Values.provider "tortie") }}
{{- $_ := set $entry "require_agent" (eq (include "tortie.policy" .) "enforce") }}
{{- end }}
{{- $plugins := list (mergeOverwrite $entry .Values.cni.settings) }}
{{- range .Values.cni.chain }}
{{- if not (and $withAgent (eq .type "portmap")) }}
{{- $plugins = append $plugins . }}
{{- end }}
{{- end }}
{{- $list := dict "cniVersion" .Values.cni.version "name" "k8s-pod-network" "plugins" $plugins }}
{{- toPrettyJson $list | replace "\"__FLANNEL_MTU__\"" "__FLANNEL_MTU__" }}
{{- end }}
{{- end }}

{{/* Empty for no. */}}
{{- define "tortie.usesPodCidr" -}}
{{- if or .Values.pool.usePodCidr (ne .Values.provider "tortie") }}true{{ end }}
{{- end }}
