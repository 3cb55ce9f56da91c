"""The files that docs/other-tools.md shows, and a site that applies them."""

import json
from collections import Counter

import yaml

from berth_kube.watch import list_all
from tests.e2e.harness import condition_of, eventually
from tests.e2e.webhook import EXAMPLES
from tests.stock.site import Site

NAMES = {"schedulerNames": ["berth", "volcano"]}
_NAMESPACED = ("Job", "LocalQueue", "PodGroup", "PyTorchJob")


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()))


def like(job, name, pods=None, limits=None, labels=None, annotations=None, **pod_spec):
    """A copy of an example's Job. It is a gang of all its pods."""
    job = json.loads(json.dumps(job))
    metadata, spec = job["metadata"], job["spec"]
    metadata["name"] = name
    if pods:
        spec["parallelism"] = spec["completions"] = pods
        metadata["annotations"]["scheduling.volcano.sh/group-min-member"] = str(pods)
    metadata["labels"] = metadata.get("labels", {}) | (labels or {})
    spec["template"]["metadata"] = {"annotations": annotations or {}}
    spec["template"]["spec"] |= pod_spec
    spec["template"]["spec"]["containers"][0]["resources"]["limits"] |= limits or {}
    return job


def nodes_of(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods.values())


class ExampleSite(Site):
    async def configure(self, **settings):
        await super().configure(**NAMES | settings)

    def path_of(self, manifest):
        kind = manifest["kind"]
        plural = kind.lower().removesuffix("y") + {"y": "ies", "s": "es"}.get(kind[-1], "s")
        scope = f"namespaces/{self.namespace}/" * (kind in _NAMESPACED)
        return f"/apis/{manifest['apiVersion']}/{scope}{plural}"

    async def apply(self, *manifests):
        """Returns the path of the last."""
        for manifest in manifests:
            await self.submit(self.path_of(manifest), manifest)
        return self._created[-1]

    async def all_nodes(self):
        return {it["metadata"]["name"]: it for it in await list_all(self.api, "/api/v1/nodes", dict)}

    async def pods_of(self, job, count):
        """Waits until that many of its pods run."""

        async def check():
            pods = {name: it for name, it in (await self.running()).items() if name.startswith(f"{job}-")}
            return len(pods) == count and pods

        return await eventually(check)

    async def reasons(self, **counts):
        """Waits until the pods without a node have exactly these reasons."""
        seen = Counter()

        async def check():
            unbound = [it for it in (await self.all_pods()).values() if not it["spec"].get("nodeName")]
            seen.clear()
            seen.update(condition_of(it).get("reason") for it in unbound)
            return seen == counts

        try:
            await eventually(check)
        except AssertionError:
            raise AssertionError(f"the reasons stayed {dict(seen)}") from None
