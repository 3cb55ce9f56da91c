# Compatible with Volcano's, whose own CRDs can be applied over these.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
  labels: {app.kubernetes.io/part-of: berth}
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.phase}
        - {name: Minimum, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                queue: {type: string, default: default}
                priorityClassName: {type: string}
                minMember: {type: integer, format: int32, minimum: 0}
                minTaskMember: {type: object, additionalProperties: {type: integer, format: int32}}
                minResources: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                networkTopology: &topology
                  type: object
                  properties:
                    mode: {type: string, enum: [hard, soft], default: hard}
                    highestTierAllowed: {type: integer, minimum: 0}
                    highestTierName: {type: string}
                subGroupPolicy:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      subGroupSize: {type: integer, format: int32, minimum: 1, default: 1}
                      minSubGroups: {type: integer, format: int32, minimum: 0, default: 0}
                      matchLabelKeys: &names {type: array, items: {type: string}}
                      networkTopology: *topology
                      labelSelector:
                        type: object
                        properties:
                          matchLabels: {type: object, additionalProperties: {type: string}}
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties: {key: {type: string}, operator: {type: string}, values: *names}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
  labels: {app.kubernetes.io/part-of: berth}
spec:
  group: scheduling.volcano.sh
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [q]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: State, type: string, jsonPath: .status.state}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              default: {}
              properties: {state: {type: string, default: Open}}
            spec:
              type: object
              properties:
                parent: {type: string}
                weight: {type: integer, format: int32, minimum: 1, maximum: 65535, default: 1}
                priority: {type: integer, format: int32, minimum: 0}
                reclaimable: {type: boolean}
                dequeueStrategy: {type: string, enum: [fifo, traverse], default: traverse}
                capability: &amounts {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                deserved: *amounts
                guarantee: {type: object, properties: {resource: *amounts}}
                type: {type: string}
                extendClusters: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
                affinity:
                  type: object
                  properties:
                    nodeGroupAffinity: &node-groups
                      type: object
                      properties:
                        requiredDuringSchedulingIgnoredDuringExecution: &names {type: array, items: {type: string}}
                        preferredDuringSchedulingIgnoredDuringExecution: *names
                    nodeGroupAntiAffinity: *node-groups
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypernodes.topology.volcano.sh
  labels: {app.kubernetes.io/part-of: berth}
spec:
  group: topology.volcano.sh
  scope: Cluster
  names: {kind: HyperNode, plural: hypernodes, singular: hypernode, shortNames: [hn]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Tier, type: integer, jsonPath: .spec.tier}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [tier]
              properties:
                tier: {type: integer, minimum: 0}
                tierName: {type: string}
                members:
                  type: array
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string, enum: [Node, HyperNode]}
                      selector:
                        type: object
                        properties:
                          exactMatch: {type: object, properties: {name: {type: string}}}
                          regexMatch: {type: object, properties: {pattern: {type: string}}}
                          labelMatch: {type: object, x-kubernetes-preserve-unknown-fields: true}
