# Takes Tortie's files, routes, tunnels and rules off every node, in place of the DaemonSet that put them there.
# Rendered from the Helm chart by `make manifests`. See docs/install.md.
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
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tortie
    spec:
      automountServiceAccountToken: false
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
        - name: uninstall
          args: [uninstall]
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
        - name: uninstall-agent
          args: [uninstall]
          env:
            - {name: TORTIE_HOST_ROOT, value: /host}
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
      containers:
        - name: idle
          args: [idle]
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
