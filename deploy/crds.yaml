# Generated: UPDATE_CRDS=1 cargo test -p tortie-datastore --test crds
# Skip this file on a cluster that has Calico's CRDs. Deleting a CRD erases every object of its kind.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blockaffinities.crd.projectcalico.org
spec:
  group: crd.projectcalico.org
  names:
    kind: BlockAffinity
    listKind: BlockAffinityList
    plural: blockaffinities
    singular: blockaffinity
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.cidr
      name: CIDR
      type: string
    - jsonPath: .spec.state
      name: State
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Lists a block under the node that owns it.
            properties:
              cidr:
                description: The block.
                type: string
              deleted:
                description: The text "true" once a writer is about to delete the affinity.
                nullable: true
                type: string
              node:
                description: The owner's name.
                type: string
              state:
                description: One of pending, confirmed and pendingDeletion.
                type: string
              type:
                description: "What the owner is: host unless set."
                nullable: true
                type: string
            required:
            - cidr
            - node
            - state
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterinformations.crd.projectcalico.org
spec:
  group: crd.projectcalico.org
  names:
    kind: ClusterInformation
    listKind: ClusterInformationList
    plural: clusterinformations
    singular: clusterinformation
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: The state of the cluster as a whole.
            properties:
              datastoreReady:
                description: "False locks the datastore: nothing is allocated or released until it is true again."
                nullable: true
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipamblocks.crd.projectcalico.org
spec:
  group: crd.projectcalico.org
  names:
    kind: IPAMBlock
    listKind: IPAMBlockList
    plural: ipamblocks
    singular: ipamblock
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cidr
      name: CIDR
      type: string
    - jsonPath: .spec.affinity
      name: Affinity
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: A slice of a pool, and who holds each of its addresses.
            properties:
              affinity:
                description: "`host:` and the name of the node that owns the block."
                nullable: true
                type: string
              affinityClaimTime:
                description: When the owner claimed the block.
                nullable: true
                type: string
              allocations:
                description: "One slot for each address: an index into `attributes`, or null when the address is free."
                items:
                  minimum: 0
                  nullable: true
                  type: integer
                type: array
              attributes:
                description: The holders of the allocated addresses.
                items:
                  description: The holder of one or more addresses.
                  properties:
                    handle_id:
                      description: The handle that the addresses can be found by.
                      nullable: true
                      type: string
                    secondary:
                      description: What is known of the holder, such as its node and pod.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              cidr:
                description: The block's addresses. Ordinal n is the first address plus n.
                type: string
              deleted:
                description: Set by a writer that is about to delete the block.
                type: boolean
              sequenceNumber:
                description: Grows by one with each write.
                minimum: 0
                type: integer
              sequenceNumberForAllocation:
                description: For each allocated ordinal, the sequence number at which it was handed out.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              unallocated:
                description: The free ordinals, next to be used first.
                items:
                  minimum: 0
                  type: integer
                type: array
            required:
            - cidr
            - allocations
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipamconfigs.crd.projectcalico.org
spec:
  group: crd.projectcalico.org
  names:
    kind: IPAMConfig
    listKind: IPAMConfigList
    plural: ipamconfigs
    singular: ipamconfig
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Cluster-wide IPAM settings.
            properties:
              autoAllocateBlocks:
                description: Lets nodes claim blocks.
                type: boolean
              maxBlocksPerHost:
                description: "The most blocks of one family that a node may claim: when unset, Calico allows 20 and Tortie any number."
                minimum: 0
                nullable: true
                type: integer
              strictAffinity:
                description: Forbids borrowing from other nodes' blocks.
                type: boolean
            required:
            - strictAffinity
            - autoAllocateBlocks
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipamhandles.crd.projectcalico.org
spec:
  group: crd.projectcalico.org
  names:
    kind: IPAMHandle
    listKind: IPAMHandleList
    plural: ipamhandles
    singular: ipamhandle
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Says which blocks hold one holder's addresses.
            properties:
              block:
                additionalProperties:
                  minimum: 0
                  type: integer
                description: For each block, how many addresses the holder has in it at most.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deleted:
                description: Set by a writer that is about to delete the handle.
                nullable: true
                type: boolean
              handleID:
                description: The id as it was given. The object's name is derived from it.
                type: string
            required:
            - handleID
            - block
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ippools.crd.projectcalico.org
spec:
  group: crd.projectcalico.org
  names:
    kind: IPPool
    listKind: IPPoolList
    plural: ippools
    singular: ippool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cidr
      name: CIDR
      type: string
    - jsonPath: .spec.nodeSelector
      name: Nodes
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: A range of addresses for pods, cut into blocks.
            properties:
              allowedUses:
                description: Any of Workload, Tunnel and LoadBalancer. Empty means the first two.
                items:
                  type: string
                type: array
              assignmentMode:
                description: Automatic, or Manual for a pool that is used only when named.
                nullable: true
                type: string
              blockSize:
                description: "The prefix length of its blocks: 26 for IPv4 and 122 for IPv6 unless set."
                maximum: 255
                minimum: 0
                nullable: true
                type: integer
              cidr:
                description: The pool's addresses.
                type: string
              disabled:
                description: Stops new allocations. Existing ones stay.
                type: boolean
              ipipMode:
                description: "When traffic between nodes is wrapped in IP-in-IP: Never, Always or CrossSubnet."
                nullable: true
                type: string
              namespaceSelector:
                description: The namespaces that use the pool without being asked to.
                nullable: true
                type: string
              natOutgoing:
                description: Masquerades traffic that leaves the pools.
                type: boolean
              nodeSelector:
                description: The nodes that use the pool without being asked to.
                nullable: true
                type: string
              vxlanMode:
                description: "When traffic between nodes is wrapped in VXLAN: Never, Always or CrossSubnet."
                nullable: true
                type: string
            required:
            - cidr
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipreservations.crd.projectcalico.org
spec:
  group: crd.projectcalico.org
  names:
    kind: IPReservation
    listKind: IPReservationList
    plural: ipreservations
    singular: ipreservation
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Addresses that are never handed out automatically.
            properties:
              reservedCIDRs:
                description: CIDRs or single addresses, of either family.
                items:
                  type: string
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
