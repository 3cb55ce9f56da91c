apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: gpus}
spec:
  disruption:
    consolidationPolicy: WhenEmpty   # Remove only nodes that are empty,
    consolidateAfter: 10m
    budgets:
      - {nodes: "0", reasons: [Drifted]}   # also when they are out of date,
      - {nodes: "100%"}
  template:
    spec:
      expireAfter: Never   # or old.
      requirements: []
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}   # Use your cloud's.
