"""What Berth makes of Volcano's actions, plugins and arguments, where that does not depend on their values."""

from berth_cli.importing.translation import Answer, built_in, unsupported

ASCEND = "volcano-npu"  # Its name goes on with a version and a platform.

ACTIONS: dict[str, Answer] = {
    "enqueue": built_in("a PodGroup is admitted once its minResources are held for it"),
    "allocate": built_in("pods are placed as they come, not once a period"),
    "backfill": built_in("pods without requests are placed like any other"),
    **dict.fromkeys(("elect", "reserve"), built_in("a large job reserves nodes once it has waited")),
    "shuffle": unsupported("no pod is evicted to even out the load; see `berth defrag`"),
}

PLUGINS: dict[str, Answer] = {
    "priority": built_in("higher priority goes first"),
    "gang": built_in("a gang starts whole, and an eviction that takes it below its minimum takes all of it"),
    "conformance": built_in("critical pods and those in kube-system are never evicted"),
    "drf": built_in(
        "queues, namespaces and groups go by their dominant shares, but no pod is preempted for a share"
    ),
    "proportion": built_in(
        "queues share by weight. Unlike this plugin, Berth also heeds `deserved` and `parent`"
    ),
    "capacity": built_in(
        "queues get what they deserve, and share the rest by weight, which this plugin ignores"
    ),
    "predicates": built_in("Kubernetes' filters always apply"),
    "nodeorder": built_in("preferred affinity, spread and soft taints rank nodes. Images on a node do not"),
    "binpack": built_in("see the node policy"),
    "resource-strategy-fit": built_in("see the node policy. One policy covers all resources"),
    "overcommit": unsupported("a PodGroup stays Pending until its minResources can be held on real nodes"),
    "sla": built_in("a job reserves nodes after its `volcano.sh/sla-waiting-time`"),
    "pdb": built_in("disruption budgets always hold"),
    "cdp": built_in("`volcano.sh/cooldown-time` always holds"),
    "nodegroup": built_in("a queue's node affinity always holds"),
    "numa-aware": built_in("the kubelet's topology policy is predicted from its node's report"),
    "network-topology-aware": built_in("HyperNodes and `networkTopology` always apply"),
    "deviceshare": built_in("shared devices are found on the nodes, with no switch"),
    "resourcequota": unsupported(
        "a PodGroup is admitted even if the API server will refuse its pods for a quota"
    ),
    "task-topology": unsupported("its annotations are ignored; use pod affinity or a network topology"),
    "tdm": unsupported("revocable zones are ignored: their nodes take any pod at any time"),
    "usage": unsupported("Berth goes by requests, and reads no metrics"),
    "rescheduling": unsupported("no pod is evicted for a node's load; see `berth defrag`"),
    "extender": unsupported("the extender is not called, so its filters and scores no longer apply"),
    ASCEND: built_in("rings, switches, SuperPoDs and restarts after faults"),
}

# Those that Berth applies though Volcano did not, unless one of these plugins was listed.
ALWAYS_ON = {
    ("gang",): "gangs",
    ("priority",): "priorities",
    ("proportion", "capacity"): "queue limits and shares",
    ("pdb",): "disruption budgets",
    ("cdp",): "cooldown times",
    ("nodegroup",): "node groups",
    ("network-topology-aware",): "network topology",
    ("numa-aware",): "NUMA policies",
    ("sla",): "reservations for large jobs that have waited",
}

# Volcano evicts only those that one of these lets go.
PREEMPTING = ("priority", "gang", "conformance", "drf", "pdb", "cdp", "tdm", "extender")
RECLAIMING = ("proportion", "capacity", "gang", "conformance", "drf", "pdb", "cdp", "extender")
# And only for a job that one of these finds starving.
STARVING = ("priority", "gang", "tdm")
IN_NODE_POLICY = ("nodeorder", "binpack", "resource-strategy-fit", "deviceshare", ASCEND)

_FIXED_ORDER = unsupported("scores break each other's ties in a fixed order, and have no weights")
_BY_ACCELERATORS = unsupported("nodes are packed by their accelerators first, with no weights")
_NO_NEED = built_in("it tunes Volcano's search, and Berth has its own")
ALWAYS = built_in("always on")

# By pattern. The first match counts. An argument that is a switch, and is off, is not `ALWAYS`.
ARGUMENTS: dict[str, Answer] = {
    "predicate.CacheEnable": _NO_NEED,
    "predicateErrorCacheEnable": _NO_NEED,
    "*.GPUSharingEnable": unsupported(
        "`volcano.sh/gpu-memory` counts as a plain resource, and no card is chosen"
    ),
    "*.GPUNumberEnable": unsupported(
        "`volcano.sh/gpu-number` counts as a plain resource, and no card is chosen"
    ),
    "deviceshare.AscendMindClusterVNPUEnable": unsupported("MindCluster's vNPUs are not placed; HAMi's are"),
    "deviceshare.KnownGeometriesCM*": unsupported("fixed MIG geometries are not placed"),
    "deviceshare.GPUExclusiveRules": unsupported("ask for 100% of the cores to have a card alone"),
    "deviceshare.*Enable": ALWAYS,
    "predicate.Proportional*": unsupported("no CPU or memory is set aside for idle devices"),
    "predicate.*Enable": ALWAYS,
    "capacity.*Enable": ALWAYS,
    "dynamicresources.filterTimeoutSeconds": built_in("the search for devices is bounded by steps"),
    "volumebinding.shape": _FIXED_ORDER,
    "binpack.*": _BY_ACCELERATORS,
    "hypernode.binpack.*": unsupported("domains are packed by a fixed rule"),
    "hypernode.gradient.*": _NO_NEED,
    "*weight": _FIXED_ORDER,
    "sra": built_in("pods without accelerators keep off nodes that have them"),
    "proportional": unsupported("no CPU or memory is set aside for idle devices"),
    "overcommit-factor": PLUGINS["overcommit"],
    "ancestorReclaimLevel": unsupported(
        "reclaim always compares the branches below the nearest common ancestor"
    ),
    "strict": unsupported("a queue without a node affinity may use any node"),
    "enablePreferredOrder": unsupported("a queue's preferred node groups all rank the same"),
    "enableTopologyAwarePreemption": ALWAYS,
    "topologyAwarePreemptWorkerNum": _NO_NEED,
    "m??CandidateNodes*": _NO_NEED,
    "maxDomains": _NO_NEED,
    "allowWholeBundle": ALWAYS,
    "presetVirtualDevice": unsupported(
        "vNPUs of Huawei's plugin are placed only as the resources that it advertises"
    ),
    "forceEnqueue": unsupported(
        "a job is admitted only once its minResources are held; see gangs.autoscaling"
    ),
    "self-maintain-available-card": built_in("Berth's ledger says which chips are free"),
    "prefer-previous-node": built_in("a restarted job's healthy pods return to their nodes"),
}

# Ascend-for-volcano's, each with Berth's key.
INIT_PARAMETERS = {
    "grace-over-time": "faults.graceSeconds",
    "nslb-version": "ascend.nslbVersion",
    "shared-tor-num": "ascend.sharedTorNum",
    "super-pod-size": "ascend.superPodSize",
    "reserve-nodes": "ascend.reserveNodes",
    "useClusterInfoManager": "ascend.useClusterInfoManager",
}

# The two files of Volcano's chart, as actions and plugins.
_SHIPPED_PLUGINS = "priority gang conformance overcommit drf predicates proportion nodeorder binpack"
SHIPPED = {
    "config/volcano-scheduler.conf": ("enqueue, allocate, backfill", _SHIPPED_PLUGINS),
    "config/volcano-scheduler-ci.conf": (
        "enqueue, allocate, backfill, reclaim, preempt",
        f"{_SHIPPED_PLUGINS} sla network-topology-aware",
    ),
}
