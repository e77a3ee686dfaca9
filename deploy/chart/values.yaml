# Who routes between nodes: tortie; canal, where flannel does; or policy-only, where anything else routes the nodes' pod CIDRs.
provider: tortie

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
  # Pods take their addresses from their Node's podCIDRs, as they always do under canal and policy-only.
  usePodCidr: false
  # The rest shapes the pools when the agent creates them. It changes no pool that exists.
  # vxlan, vxlan-cross-subnet, ipip, ipip-cross-subnet or direct. Where IPv4 takes IPIP, IPv6 takes VXLAN.
  mode: vxlan
  # true, false, or auto: for IPv4 and for private IPv6 ranges.
  natOutgoing: auto
  blockSize:
    ipv4: 26
    ipv6: 122

agent:
  # Turn it off where Calico's or flannel's agent stays, and only the plugin is to change.
  enabled: true
  # What becomes of a packet that NetworkPolicy forbids: enforce, audit or "off".
  policy: enforce
  # How the node's address is found, such as interface=eth.* or cidr=10.0.0.0/8. Unset, it is the Node's InternalIP.
  addressDetection:
    ipv4: ""
    ipv6: ""
  # Turn it off where a network card or its driver corrupts tunnelled packets.
  checksumOffload: true
  # Where the probes and the metrics are served. 0.0.0.0 or :: opens them to the network.
  metrics:
    address: 127.0.0.1
    port: 9641
  # Keeps NetworkManager off Tortie's links. Turn it off where the host's /etc is read-only.
  networkManager: true
  # More variables, by name.
  env: {}
  resources:
    requests:
      # Also its share of a busy node. Starting pods wait for the agent, so do not starve it.
      cpu: 100m
      memory: 32Mi

flannel:
  # Where flannel writes subnet.env, from which canal takes its MTU.
  runDir: /run/flannel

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
  # Runtimes use the config whose name sorts first. Unset, it is 10-tortie.conflist, or under canal 10-canal.conflist.
  confName: ""
  # With 1.1.0 a datastore outage turns nodes NotReady.
  version: 1.0.0
  # 0 takes the agent's, flannel's or the uplink's.
  mtu: 0
  # More keys for Tortie's entry in the config.
  settings: {}
  # The plugins that run after Tortie. The agent maps host ports itself, so with it portmap is left out.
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
# Of each container but the agent.
resources:
  requests:
    cpu: 10m
    memory: 16Mi
