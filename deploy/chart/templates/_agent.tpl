{{/* YAML reads a bare off as false. */}}
{{- define "tortie.policy" -}}
{{ .Values.agent.policy | default "off" }}
{{- end }}

{{- define "tortie.stateDir" -}}
{{ .Values.cni.settings.state_dir | default "/var/lib/tortie" }}
{{- end }}

{{/* The agent's own variables. */}}
{{- define "tortie.agentSettings" -}}
TORTIE_POLICY: {{ include "tortie.policy" . | quote }}
TORTIE_ROUTING: {{ eq .Values.provider "tortie" | quote }}
USE_POD_CIDR: {{ include "tortie.usesPodCidr" . | default "false" | quote }}
{{- $cooldown := ((.Values.cni.settings).ipam).cooldown_seconds }}
{{- if not (kindIs "invalid" $cooldown) }}
TORTIE_COOLDOWN_SECONDS: {{ int $cooldown | quote }}
{{- end }}
{{- if eq .Values.provider "tortie" }}
{{- with .Values.pool }}
{{- $when := hasSuffix "-cross-subnet" .mode | ternary "CrossSubnet" "Always" }}
CALICO_IPV4POOL_VXLAN: {{ hasPrefix "vxlan" .mode | ternary $when "Never" }}
CALICO_IPV4POOL_IPIP: {{ hasPrefix "ipip" .mode | ternary $when "Never" }}
CALICO_IPV6POOL_VXLAN: {{ eq .mode "direct" | ternary "Never" $when }}
CALICO_IPV4POOL_BLOCK_SIZE: {{ .blockSize.ipv4 | quote }}
CALICO_IPV6POOL_BLOCK_SIZE: {{ .blockSize.ipv6 | quote }}
{{- if kindIs "bool" .natOutgoing }}
CALICO_IPV4POOL_NAT_OUTGOING: {{ quote .natOutgoing }}
CALICO_IPV6POOL_NAT_OUTGOING: {{ quote .natOutgoing }}
{{- end }}
{{- end }}
TORTIE_TUNNEL_CHECKSUM_OFFLOAD: {{ quote .Values.agent.checksumOffload }}
{{- end }}
{{- with .Values.agent.addressDetection.ipv4 }}
IP_AUTODETECTION_METHOD: {{ quote . }}
{{- end }}
{{- with .Values.agent.addressDetection.ipv6 }}
IP6_AUTODETECTION_METHOD: {{ quote . }}
{{- end }}
{{- end }}

{{/* What the agent has whether it runs or uninstalls. */}}
{{- define "tortie.agentContainer" -}}
command: [/usr/local/bin/tortie-node]
terminationMessagePolicy: FallbackToLogsOnError
{{ include "tortie.image" . }}
resources:
  {{- toYaml .Values.agent.resources | nindent 2 }}
{{ include "tortie.securityContext" "NET_ADMIN" }}
volumeMounts:
  - {name: state, mountPath: /var/lib/tortie}
  # The container's own /proc/sys is read-only.
  - {name: net-sysctls, mountPath: /host/proc/sys/net}
  {{- if .Values.agent.networkManager }}
  - {name: network-manager, mountPath: /host/etc/NetworkManager/conf.d}
  {{- end }}
  {{- if and (eq .Values.datastore "etcd") (not .Values.uninstall) }}
  - {name: etcd-tls, mountPath: /calico-secrets, readOnly: true}
  {{- end }}
{{- end }}

{{- define "tortie.agentVolumes" -}}
- name: state
  hostPath: {path: {{ include "tortie.stateDir" . | quote }}, type: DirectoryOrCreate}
- name: net-sysctls
  hostPath: {path: /proc/sys/net, type: Directory}
{{- if .Values.agent.networkManager }}
- name: network-manager
  hostPath: {path: /etc/NetworkManager/conf.d, type: DirectoryOrCreate}
{{- end }}
{{- end }}

{{- define "tortie.agent" -}}
{{- $metrics := .Values.agent.metrics }}
{{- $ipv6 := contains ":" $metrics.address }}
{{- $probe := printf "host: %q, port: %d" (ternary "::1" "127.0.0.1" $ipv6) (int $metrics.port) -}}
- name: agent
  envFrom:
    - configMapRef: {name: tortie-settings}
  env:
    - {name: NODENAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    - {name: TORTIE_LISTEN, value: {{ printf (ternary "[%s]:%d" "%s:%d" $ipv6) $metrics.address (int $metrics.port) | quote }}}
    - {name: TORTIE_HOST_ROOT, value: /host}
    {{- if eq .Values.datastore "etcd" }}
    - {name: TORTIE_ETCD_TLS_DIR, value: /calico-secrets}
    {{- end }}
    {{- if ne .Values.provider "tortie" }}
    # The nodes' pod CIDRs need no pool.
    - {name: CALICO_IPV4POOL_CIDR, value: none}
    - {name: CALICO_IPV6POOL_CIDR, value: none}
    {{- end }}
    {{- range $name, $value := .Values.agent.env }}
    {{- /* Helm would write a large number with an exponent, and the kubelet would expand $(NAME). */}}
    - {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | replace "$" "$$" | quote }}}
    {{- end }}
  ports:
    - {name: metrics, containerPort: {{ $metrics.port }}}
  # Asked often at first, so that a rollout does not wait out the slower probes.
  startupProbe:
    httpGet: { {{- $probe }}, path: /livez}
    periodSeconds: 1
    failureThreshold: 300
  readinessProbe:
    httpGet: { {{- $probe }}, path: /readyz}
    periodSeconds: 5
    timeoutSeconds: 5
  livenessProbe:
    httpGet: { {{- $probe }}, path: /livez}
    timeoutSeconds: 10
    failureThreshold: 6
  {{- include "tortie.agentContainer" . | nindent 2 }}
{{- end }}
