# Where addresses are booked: kubernetes or etcd.
datastore: kubernetes

etcd:
  # URLs, such as https://10.0.0.5:2379.
  endpoints: []
  # A Secret in the release's namespace, with ca.crt, tls.crt and tls.key (or etcd-ca, etcd-cert and etcd-key).
  # While no such Secret exists, no TLS files are installed.
  tlsSecret: tortie-etcd-tls

# The pods' address ranges. With neither set, they come from kubeadm's or kube-proxy's config.
pool:
  ipv4: ""
  ipv6: ""

image:
  registry: localhost
  repository: tortie
  # The chart's appVersion unless set.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The API server's own address, for clusters where its Service cannot be reached from the host.
apiServer:
  host: ""
  port: 6443

cni:
  # The container runtime's folders on the host.
  binDir: /opt/cni/bin
  confDir: /etc/cni/net.d
  # Other folders in which the runtime finds plugins. They are only read.
  searchDirs: []
  # Runtimes use the config whose name sorts first.
  confName: 10-tortie.conflist
  # With 1.1.0 a datastore outage turns nodes NotReady.
  version: 1.0.0
  # 0 takes the uplink's.
  mtu: 0
  # More keys for Tortie's entry in the config.
  settings: {}
  # The plugins that run after Tortie.
  chain:
    - type: portmap
      capabilities:
        portMappings: true

sidecar:
  # Without it the plugin gets a token that never expires, and changes take effect when the pods restart.
  enabled: true

# Turns the DaemonSet into one that takes Tortie off every node.
uninstall: false

nodeSelector:
  kubernetes.io/os: linux
maxUnavailable: 10%
resources:
  requests:
    cpu: 10m
    memory: 16Mi
