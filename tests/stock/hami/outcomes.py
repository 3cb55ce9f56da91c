"""What each scheduler makes of one pod, on the same node with the same pods."""

from contextlib import aclosing
from dataclasses import dataclass, field

from berth_kube.client import ApiError
from berth_kube.watch import follow
from tests.e2e.harness import condition_of


@dataclass
class Outcome:
    containers: dict = field(default_factory=dict)
    """As the webhook left them. Empty if the pod was refused at its creation."""
    annotations: dict = field(default_factory=dict)
    fits: bool = False
    reason: str = ""


def outcome_of(pod, *, fits, reason=""):
    containers = {
        each["name"]: {"limits": each["resources"].get("limits", {}), "env": each.get("env", [])}
        for each in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    }
    return Outcome(containers, pod["metadata"].get("annotations", {}), fits, reason)


async def ask_hami(hami, cluster, name, node, fields):
    """The pod stays unbound."""
    try:
        pod = await hami.create(name, **fields)
    except ApiError as error:
        return Outcome(reason=error.message)
    fits = await hami.filter(pod, node)
    return outcome_of(await cluster.read(f"{hami.pods_path}/{name}"), fits=fits)


async def ask_berth(cluster, name, node, fields):
    """It watches, to see the annotations before the plugin erases any."""
    selector = {"kubernetes.io/hostname": node}
    manifest = cluster.manifest(name, scheduler="default-scheduler", nodeSelector=selector, **fields)
    updates = follow(cluster.api, cluster.pods_path, dict, fieldSelector=f"metadata.name={name}")
    async with aclosing(updates):
        await anext(updates)
        try:
            await cluster.api.post(cluster.pods_path, manifest)
        except ApiError as error:
            return Outcome(reason=error.message)
        while True:
            for pod in (change.item for change in (await anext(updates)).items):
                if condition := condition_of(pod):
                    return outcome_of(
                        pod, fits="nodeName" in pod["spec"], reason=condition.get("message", "")
                    )
