"""A random cluster with every kind of node and pod. A new filter or family needs a row here that reaches it."""

from random import Random

from berth_model.api import events as e
from berth_sandbox.dra.drivers import HAMI, MIG_CLASS, NVIDIA
from berth_sandbox.dra.manifests import first_available, request
from berth_sandbox.fleet import node_manifest
from berth_sandbox.plugins.vendors import VENDORS
from berth_sandbox.workload import pod_manifest
from tests.devices.support import ascend, limits, vgpu
from tests.dra_world import DraWorld
from tests.plugins.ascend.site import Site, npus
from tests.plugins.filters import manifests as m
from tests.plugins.filters.generated import Generator
from tests.world import container

NODE_GROUP, QUEUE = "volcano.sh/nodegroup-name", "scheduling.volcano.sh/queue-name"
NODES = {
    "hami": {"gpus": 4, "slots": 3, "labels": {NODE_GROUP: "a"}},
    "hami-twin": {"gpus": 4, "slots": 3, "labels": {NODE_GROUP: "b"}},
    "hami-small": {"gpus": 2, "model": "T4", "cpu_milli": 4000},
    "hami-stalled": {"gpus": 2},
    "hami-due": {"gpus": 2, "annotations": {"berth.dev/maintenance-at": "2000-01-01T00:00:00Z"}},
    "mig": {"gpus": 2, "plugin": "hami-mig"},
    "plain": {"gpus": 2, "plugin": "plain"},
    "volcano": {"gpus": 2, "plugin": "volcano", "gpu_memory_mib": 16_000},
    "vnpu": {"gpus": 2, "plugin": "ascend", "model": "Ascend910B3"},
    "vnpu-soft": {"gpus": 2, "plugin": "ascend-soft", "model": "Ascend910B3"},
}
NODES |= {vendor: {"gpus": 2, "vendor": vendor} for vendor in VENDORS}
DRA_NODES = {
    "dra": {"gpus": 4, "driver": "nvidia"},
    "dra-twin": {"gpus": 4, "driver": "nvidia"},
    "dra-mig": {"gpus": 1, "driver": "nvidia-mig"},
    "dra-hami": {"gpus": 1, "driver": "hami"},
}
TEMPLATES = {
    "two": [request(count=2)],
    "share": [request(HAMI, capacity={"memory": "30Gi", "cores": "20"})],
    "slice": [request(MIG_CLASS, f"device.attributes['{NVIDIA}'].profile == '3g.40gb'")],
    "either": [first_available("gpu", request(name="whole", count=3), request(MIG_CLASS, name="part"))],
    "link": [request("fabric")],
}
# The names of `Generator`'s methods.
RULES = ("node_affinity", "affinity", "anti_affinity", "spread", "host_port", "bound_volume")
RULES += ("attached_volumes", "exclusive_claim", "static_volume", "provisioned_volume", "unready_claim")


def requests(pick):
    """The fields of one pod of each kind."""
    size = pick(1000, 9000, 30_000)
    return [
        {"cpu": pick("1", "5", "40")},
        {"gpus": pick(1, 2)},
        {"gpus": pick(1, 2), "gpumem": size, "gpucores": pick(None, 30, 100)},
        {"gpus": 1, "gpumem_percentage": pick(10, 60)},
        {"gpus": 1, "gpumem": size, "annotations": {"nvidia.com/vgpu-mode": "mig"}},
        {"gpus": 1, "gpumem": size, "initContainers": [container("init", gpu=pick(1, 2), gpumem=5000)]},
        {"containers": [vgpu(pick(1, 2), memory=size)]},
        {"containers": [ascend("Ascend910B3", memory=size)]},
        {"containers": [ascend("Ascend910B3", pick(1, 2))]},
        {"containers": [npus(pick(1, 2, 4, 8))]},
        *({"containers": [limits(*each)]} for each in _of_other_vendors(pick, size)),
        m.pinned(pick(2, 8, 12)),
        {"annotations": {QUEUE: pick("on-a", "on-b")}},
        {"labels": {"fault-scheduling": "force"}},
        {"templates": [pick(*TEMPLATES)]},
        {"templates": [pick(*TEMPLATES)]},
        {"claims": ["shared"], "cpu": "20"},
        {"activeDeadlineSeconds": 60},
        {},
    ]


def _of_other_vendors(pick, size):
    cores = pick(1, 30, 60, 100)
    yield "hygon.com/dcu", {"num": pick(1, 2), "mem": size, "cores": cores}
    yield "iluvatar.ai/BI-V150", {"-vgpu": 1, ".vMem": size // 256, ".vCore": cores}
    yield "amd.com/gpu", pick({"": 1}, {"": pick(1, 2), "mem": size, "cores": cores})
    yield "cambricon.com/", {"vmlu": 1, "mlu.smlu.vmemory": size // 512, "mlu.smlu.vcore": cores}
    yield "mthreads.com/", {"vgpu": 1, "sgpu-memory": pick(8, 64), "sgpu-core": pick(0, 3, 16)}
    for count in ("birentech.com/gpu", "vastaitech.com/va", "metax-tech.com/gpu", "enflame.com/gcu"):
        yield count, {"": pick(1, 2)}


class MixedCluster(Site, DraWorld):
    def __init__(self, seed):
        super().__init__(deviceConfig={"metax": {}, "enflame": {}})
        self.generator = generator = Generator(Random(seed), "c", node_count=4)
        self.put(*generator.surroundings())
        for name in generator.node_names:
            self.put_node(node_manifest(generator.node(name)))
        for name, fields in NODES.items():
            self.node(name, **fields)
        self.node("away", taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}])
        self.server("npu", broken=[generator.pick(*range(8))])
        self.server("npu-whole")
        self.append("binder", [e.NodeStalled("hami-stalled", "its plugin hangs")])
        for group in "ab":
            wanted = {"requiredDuringSchedulingIgnoredDuringExecution": [group]}
            self.queue(f"on-{group}", affinity={"nodeGroupAffinity": wanted})
        if seed:  # With a class, every pod that counts GPUs is also tried on DRA devices.
            self._add_dra()
        if seed % 2:  # With any report, nodes are no longer asked by class.
            self.put(m.zone_report("hami", "single-numa-node"))

    def _add_dra(self):
        for name, fields in DRA_NODES.items():
            self.node(name, **fields)
        for name, requests_ in TEMPLATES.items():
            self.template(name, *requests_)
        self.claim("shared")
        self.device_class("fabric")
        in_a_group = {"matchExpressions": [{"key": NODE_GROUP, "operator": "Exists"}]}
        links = {"nodeSelector": {"nodeSelectorTerms": [in_a_group]}, "devices": [{"name": "link"}]}
        self.pool("fabric", "links", links)

    def add_pods(self):
        """Returns them unplaced."""
        generator = self.generator
        manifests = [generator.pod(rule) for rule in RULES]
        for fields in (*requests(generator.pick), *requests(generator.pick)):
            manifests.append(pod_manifest(generator.name(), tolerations=[{"operator": "Exists"}], **fields))
        self.put(*generator.objects)
        generator.objects.clear()
        self.put_pod(*manifests)
        return [self.state.pods[each["metadata"]["uid"]] for each in manifests]

    def remove_pods(self):
        self.delete(*(uid for uid in list(self.state.pods) if self.generator.chance(15)))
