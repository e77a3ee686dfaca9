# Tortie, with etcd as its datastore. Set ETCD_ENDPOINTS below before you apply it.
# Rendered from the Helm chart by `make manifests`. See docs/install.md.
---
# The DaemonSet's pods run as this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tortie
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
---
# The plugin on each host acts as this account. No pod runs as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tortie-plugin
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
automountServiceAccountToken: false
---
# Read when a pod starts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tortie-settings
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
data:
  DATASTORE_TYPE: etcdv3
  ETCD_ENDPOINTS: "https://etcd.invalid:2379"
  # With both empty, the ranges come from kubeadm's or kube-proxy's config.
  CALICO_IPV4POOL_CIDR: ""
  CALICO_IPV6POOL_CIDR: ""
  CNI_CONF_NAME: "10-tortie.conflist"
  CNI_NET_DIR: "/etc/cni/net.d"
  CNI_NETWORK_CONFIG_FILE: /etc/tortie/conflist
  CALICO_CNI_SERVICE_ACCOUNT: tortie-plugin
  TORTIE_POLICY: "enforce"
  TORTIE_ROUTING: "true"
  USE_POD_CIDR: "false"
  CALICO_IPV4POOL_VXLAN: Always
  CALICO_IPV4POOL_IPIP: Never
  CALICO_IPV6POOL_VXLAN: Always
  CALICO_IPV4POOL_BLOCK_SIZE: "26"
  CALICO_IPV6POOL_BLOCK_SIZE: "122"
  TORTIE_TUNNEL_CHECKSUM_OFFLOAD: "true"
---
# Followed by the sidecar as it changes. A pod takes the second if it has the agent, so that no node demands one too early.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tortie-template
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
data:
  conflist: |
    {
      "cniVersion": "1.0.0",
      "name": "k8s-pod-network",
      "plugins": [
        {
          "datastore_type": "__DATASTORE_TYPE__",
          "etcd_ca_cert_file": "__ETCD_CA_CERT_FILE__",
          "etcd_cert_file": "__ETCD_CERT_FILE__",
          "etcd_endpoints": "__ETCD_ENDPOINTS__",
          "etcd_key_file": "__ETCD_KEY_FILE__",
          "ipam": {
            "assign_ipv4": "__ASSIGN_IPV4__",
            "assign_ipv6": "__ASSIGN_IPV6__",
            "type": "tortie-ipam"
          },
          "kubernetes": {
            "kubeconfig": "__KUBECONFIG_FILEPATH__"
          },
          "mtu": 0,
          "nodename": "__KUBERNETES_NODE_NAME__",
          "policy": {
            "type": "k8s"
          },
          "type": "tortie"
        },
        {
          "capabilities": {
            "portMappings": true
          },
          "type": "portmap"
        }
      ]
    }
  conflist-with-agent: |
    {
      "cniVersion": "1.0.0",
      "name": "k8s-pod-network",
      "plugins": [
        {
          "capabilities": {
            "portMappings": true
          },
          "datastore_type": "__DATASTORE_TYPE__",
          "etcd_ca_cert_file": "__ETCD_CA_CERT_FILE__",
          "etcd_cert_file": "__ETCD_CERT_FILE__",
          "etcd_endpoints": "__ETCD_ENDPOINTS__",
          "etcd_key_file": "__ETCD_KEY_FILE__",
          "ipam": {
            "assign_ipv4": "__ASSIGN_IPV4__",
            "assign_ipv6": "__ASSIGN_IPV6__",
            "type": "tortie-ipam"
          },
          "kubernetes": {
            "kubeconfig": "__KUBECONFIG_FILEPATH__"
          },
          "mtu": 0,
          "nodename": "__KUBERNETES_NODE_NAME__",
          "policy": {
            "type": "k8s"
          },
          "require_agent": true,
          "require_mtu_file": true,
          "type": "tortie"
        }
      ]
    }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tortie-agent
  labels:
    app.kubernetes.io/name: tortie
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tortie-plugin
  labels:
    app.kubernetes.io/name: tortie
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tortie-agent
  labels:
    app.kubernetes.io/name: tortie
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tortie-agent
subjects:
  - kind: ServiceAccount
    name: tortie
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tortie-plugin
  labels:
    app.kubernetes.io/name: tortie
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tortie-plugin
subjects:
  - kind: ServiceAccount
    name: tortie-plugin
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tortie-agent
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tortie-chores]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tortie
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [tortie-plugin]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tortie-pod-ranges
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kube-proxy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tortie-agent
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tortie-agent
subjects:
  - kind: ServiceAccount
    name: tortie
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tortie
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tortie
subjects:
  - kind: ServiceAccount
    name: tortie
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tortie-pod-ranges
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tortie-pod-ranges
subjects:
  - kind: ServiceAccount
    name: tortie
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tortie
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tortie
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tortie
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tortie
      annotations:
        tortie/settings-checksum: "89a14f3428203b260157ade3cfbafd8f4d7c709a14512e4750c76873cea3edd3"
        tortie/agent-checksum: "f04c01ed055b910eca22ac0956c8199aa9b99f704a13172324d5e59c5b4ed20e"
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: tortie
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsUser: 0
        seLinuxOptions: {type: spc_t}
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: install-cni
          envFrom:
            - configMapRef: {name: tortie-settings}
          env:
            - {name: KUBERNETES_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: PREPARE_DATASTORE, value: "true"}
            - {name: CREATE_POOLS, value: "false"}
            - {name: CNI_NETWORK_CONFIG_FILE, value: /etc/tortie/conflist-with-agent}
            - {name: SLEEP, value: "false"}
            # The sidecar renews the token. If you remove the sidecar, remove this too.
            - {name: CNI_TOKEN_LIFETIME, value: 24h}
          terminationMessagePolicy: FallbackToLogsOnError
          image: "localhost/tortie:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [DAC_OVERRIDE]
          volumeMounts:
            - {name: cni-bin, mountPath: /host/opt/cni/bin}
            - {name: cni-conf, mountPath: /host/etc/cni/net.d}
            - {name: template, mountPath: /etc/tortie, readOnly: true}
            - {name: etcd-tls, mountPath: /calico-secrets, readOnly: true}
      containers:
        - name: agent
          envFrom:
            - configMapRef: {name: tortie-settings}
          env:
            - {name: NODENAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: TORTIE_LISTEN, value: "127.0.0.1:9641"}
            - {name: TORTIE_HOST_ROOT, value: /host}
            - {name: TORTIE_ETCD_TLS_DIR, value: /calico-secrets}
          ports:
            - {name: metrics, containerPort: 9641}
          # Asked often at first, so that a rollout does not wait out the slower probes.
          startupProbe:
            httpGet: {host: "127.0.0.1", port: 9641, path: /livez}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {host: "127.0.0.1", port: 9641, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {host: "127.0.0.1", port: 9641, path: /livez}
            timeoutSeconds: 10
            failureThreshold: 6
          command: [/usr/local/bin/tortie-node]
          terminationMessagePolicy: FallbackToLogsOnError
          image: "localhost/tortie:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 100m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
          volumeMounts:
            - {name: state, mountPath: /var/lib/tortie}
            # The container's own /proc/sys is read-only.
            - {name: net-sysctls, mountPath: /host/proc/sys/net}
            - {name: network-manager, mountPath: /host/etc/NetworkManager/conf.d}
            - {name: etcd-tls, mountPath: /calico-secrets, readOnly: true}
        - name: sidecar
          envFrom:
            - configMapRef: {name: tortie-settings}
          env:
            - {name: KUBERNETES_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: STATUS_FILE, value: /status/sidecar}
            - {name: CNI_NETWORK_CONFIG_FILE, value: /etc/tortie/conflist-with-agent}
          readinessProbe:
            exec:
              command: [/opt/cni/bin/install-cni, ready]
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          image: "localhost/tortie:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [DAC_OVERRIDE]
          volumeMounts:
            - {name: cni-bin, mountPath: /host/opt/cni/bin}
            - {name: cni-conf, mountPath: /host/etc/cni/net.d}
            - {name: template, mountPath: /etc/tortie, readOnly: true}
            - {name: etcd-tls, mountPath: /calico-secrets, readOnly: true}
            - {name: status, mountPath: /status}
      volumes:
        - name: cni-bin
          hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}
        - name: state
          hostPath: {path: "/var/lib/tortie", type: DirectoryOrCreate}
        - name: net-sysctls
          hostPath: {path: /proc/sys/net, type: Directory}
        - name: network-manager
          hostPath: {path: /etc/NetworkManager/conf.d, type: DirectoryOrCreate}
        - name: template
          configMap: {name: tortie-template}
        - name: etcd-tls
          secret: {secretName: "tortie-etcd-tls", optional: true, defaultMode: 256}
        - name: status
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
