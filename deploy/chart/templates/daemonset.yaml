{{- $agent := .Values.agent.enabled }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "tortie.metadata" (list . "tortie") }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tortie
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ ternary "100%" .Values.maxUnavailable .Values.uninstall }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tortie
      {{- if not .Values.uninstall }}
      annotations:
        tortie/settings-checksum: {{ include "tortie.settings" . | sha256sum | quote }}
        {{- if $agent }}
        tortie/agent-checksum: {{ include "tortie.agentSettings" . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: agent
        {{- end }}
        {{- if not .Values.sidecar.enabled }}
        tortie/template-checksum: {{ include "tortie.conflist" (list . $agent) | sha256sum | quote }}
        {{- end }}
      {{- end }}
    spec:
      {{- if .Values.uninstall }}
      automountServiceAccountToken: false
      {{- else }}
      serviceAccountName: tortie
      {{- end }}
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsUser: 0
        seLinuxOptions: {type: spc_t}
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        {{- if .Values.uninstall }}
        - name: uninstall
          args: [uninstall]
        {{- else }}
        - name: install-cni
          envFrom:
            - configMapRef: {name: tortie-settings}
          env:
            - {name: KUBERNETES_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: PREPARE_DATASTORE, value: "true"}
            {{- if or $agent (include "tortie.usesPodCidr" .) }}
            - {name: CREATE_POOLS, value: "false"}
            {{- end }}
            {{- if $agent }}
            - {name: CNI_NETWORK_CONFIG_FILE, value: /etc/tortie/conflist-with-agent}
            {{- end }}
            - {name: SLEEP, value: "false"}
            {{- if .Values.sidecar.enabled }}
            # The sidecar renews the token. If you remove the sidecar, remove this too.
            - {name: CNI_TOKEN_LIFETIME, value: 24h}
            {{- else }}
            - {name: CNI_TOKEN_FILE, value: /plugin-token/token}
            {{- end }}
        {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "tortie.container" . | nindent 10 }}
          volumeMounts:
            {{- include "tortie.mounts" . | nindent 12 }}
        {{- if and $agent .Values.uninstall }}
        - name: uninstall-agent
          args: [uninstall]
          env:
            - {name: TORTIE_HOST_ROOT, value: /host}
          {{- include "tortie.agentContainer" . | nindent 10 }}
        {{- end }}
      containers:
        {{- if and $agent (not .Values.uninstall) }}
        {{- include "tortie.agent" . | nindent 8 }}
        {{- end }}
        {{- if and .Values.sidecar.enabled (not .Values.uninstall) }}
        - name: sidecar
          envFrom:
            - configMapRef: {name: tortie-settings}
          env:
            - {name: KUBERNETES_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: STATUS_FILE, value: /status/sidecar}
            {{- if $agent }}
            - {name: CNI_NETWORK_CONFIG_FILE, value: /etc/tortie/conflist-with-agent}
            {{- end }}
          readinessProbe:
            exec:
              command: [/opt/cni/bin/install-cni, ready]
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "tortie.container" . | nindent 10 }}
          volumeMounts:
            {{- include "tortie.mounts" . | nindent 12 }}
            - {name: status, mountPath: /status}
        {{- else if or .Values.uninstall (not $agent) }}
        - name: idle
          args: [idle]
          {{- include "tortie.container" . | nindent 10 }}
        {{- end }}
      volumes:
        - name: cni-bin
          hostPath: {path: {{ .Values.cni.binDir | quote }}, type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: {{ .Values.cni.confDir | quote }}, type: DirectoryOrCreate}
        {{- if $agent }}
        {{- include "tortie.agentVolumes" . | nindent 8 }}
        {{- end }}
        {{- if not .Values.uninstall }}
        - name: template
          configMap: {name: tortie-template}
        {{- if eq .Values.provider "canal" }}
        - name: flannel
          hostPath: {path: {{ .Values.flannel.runDir | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- range $index, $_ := .Values.cni.searchDirs }}
        - name: cni-search-{{ $index }}
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
        {{- if eq .Values.datastore "etcd" }}
        - name: etcd-tls
          secret: {secretName: {{ .Values.etcd.tlsSecret | quote }}, optional: true, defaultMode: 256}
        {{- end }}
        {{- if .Values.sidecar.enabled }}
        - name: status
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- else }}
        # Naming the key makes the kubelet wait until Kubernetes has filled it in.
        - name: plugin-token
          secret: {secretName: tortie-plugin-token, items: [{key: token, path: token}], defaultMode: 256}
        {{- end }}
        {{- end }}
