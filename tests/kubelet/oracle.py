"""Compares what each container was created with to what the ledger granted it."""

from tests.kubelet.plugins import HOOK_PATH


def cards_of(created):
    return [each for each in created.environment.get("NVIDIA_VISIBLE_DEVICES", "").split(",") if each]


def differences(created, grants, count):
    """`grants` are the ledger's for this container, which asked for `count` cards.

    It may be charged on more cards than that, where the kubelet decides which of them it gets.
    """
    cards, granted = cards_of(created), {_visible_name(grant): grant for grant in grants}
    if len(cards) != count or len(set(cards) & set(granted)) != count:
        yield f"runs on {cards}, and was granted {count} of {list(granted)}"
        return
    for index, grant in enumerate(granted[card] for card in cards):
        if grant.placement:
            continue  # A MIG instance needs no limits.
        limits = {
            f"CUDA_DEVICE_MEMORY_LIMIT_{index}": f"{grant.memory_mib}m",
            "CUDA_DEVICE_SM_LIMIT": str(grant.cores),
        }
        for name, limit in limits.items():
            if created.environment.get(name) != limit:
                yield f"has {name}={created.environment.get(name)}, and was granted {limit}"
        if "/etc/ld.so.preload" not in created.mounts:
            yield "lacks the mount that enforces its limits"
    # The real plugins name this folder after the container that they believe they are serving.
    own = f"{HOOK_PATH}/vgpu/containers/{created.pod_uid}_{created.container}"
    for path in created.mounts.values():
        if path.startswith(f"{HOOK_PATH}/vgpu/containers/") and path != own:
            yield f"has another container's folder {path}"


def _visible_name(grant):
    return "MIG-{}/{}/{}".format(grant.device, *grant.placement) if grant.placement else grant.device
