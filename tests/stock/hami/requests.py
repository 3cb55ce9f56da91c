"""Generated pods for one vendor's node: mostly sound, and some with sizes that no card has."""

from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.plugins import hami
from berth_sandbox.plugins.vendors import VENDORS, Hardware
from tests.vendor_pods import asking, names_of

POLICY = "hami.io/gpu-scheduler-policy"
# Memory and cores, in the vendor's units.
SIZES = {
    "nvidia": ([None, 1000, 20480, 30000, 40960, 81920, 81921], [None, None, 0, 10, 25, 50, 100]),
    "hygon": ([None, 1000, 16380, 20000, 32760, 65520, 65521], [None, 0, 10, 25, 25, 50, 100]),
    "iluvatar": ([None, 4, 32, 50, 64, 128, 129], [None, None, 0, 10, 25, 50, 100]),
    "amd": ([None, 1000, 49148, 70000, 98296, 196592, 196593], [None, 0, 1, 10, 25, 33, 50, 100, 101]),
    "cambricon": ([None, 1, 10, 24, 30, 48, 96, 97], [None, 1, 10, 25, 25, 50, 100]),
    "mthreads": ([None, 2, 4, 8, 16, 32, 64, 96, 48], [None, 1, 2, 4, 8, 16, 17]),
}
TYPES = {
    "nvidia": (("nvidia.com/use-gputype", "nvidia.com/nouse-gputype"), ["a100", "T4", "T4,A100"]),
    "hygon": (VENDORS["hygon"].type_lists, ["k100", "Z100", "Z100,K100_AI"]),
    "amd": (VENDORS["amd"].type_lists, ["mi300x", "MI250", "MI250,MI300"]),
}


def cards_of(vendor, node, count):
    if vendor == "nvidia":
        return hami.decode_register(
            node_manifest(NodeSpec(node, gpus=count))["metadata"]["annotations"][hami.REGISTER]
        )
    return Hardware(vendor, count).cards(node)


def generate(random, vendor, cards):
    """Fields for `pod_manifest`."""
    memories, cores = SIZES.get(vendor, ([None], [None]))

    def container(name):
        count = random.choice([1] * 8 + [2, 2, 3])
        if count > 1 and random.random() < 0.5:  # Some vendors give several cards only whole.
            return asking(vendor, count, name=name)
        return asking(vendor, count, memory=random.choice(memories), cores=random.choice(cores), name=name)

    fields = {"containers": [container("main")], "annotations": {}}
    match random.randrange(14):
        case 0:
            fields["containers"].insert(random.randrange(2), {"name": "plain", "image": "pause"})
        # When init containers end, HAMi reads the record again, which Biren's plugin has erased.
        case 1 | 4 if vendor == "biren":
            pass
        # HAMi frees an init container's share, which the kubelet goes on counting. Later pods would differ.
        case 4 if vendor == "iluvatar":
            pass
        case 1:
            fields["initContainers"] = [{"name": "plain", "image": "pause"}]
        case 2 | 3:
            fields["containers"].append(container("more"))
        case 4:
            fields["initContainers"] = [container("init")]
    annotations = fields["annotations"]
    if random.random() < 0.4:
        annotations[POLICY] = random.choice(["binpack", "binpack", "spread", "mutex"])
    if (key := random.choice(names_of(vendor).uuid_lists)) and random.random() < 0.2:
        annotations[key] = ",".join(
            it.id for it in random.sample(cards, random.randint(1, min(2, len(cards))))
        )
    if vendor in TYPES and random.random() < 0.15:
        keys, models = TYPES[vendor]
        annotations[random.choice(keys)] = random.choice(models)
    return fields
