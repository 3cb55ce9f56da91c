"""Installs Berth's small CRDs of Volcano's kinds, and the queues `root` and `default`, where there are none."""

from importlib.resources import files

import yaml

from berth_binder.cluster import Cluster
from berth_binder.patience import pause
from berth_binder.statuses import VOLCANO
from berth_kube.client import ApiError
from berth_model.sharing.facts import DEFAULT_QUEUE, ROOT

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# A new CRD takes a moment to be served.
_MAX_FAILURES = 8


async def install_defaults(cluster: Cluster) -> None:
    for crd in yaml.safe_load_all(files("berth_binder").joinpath("crds.yaml").read_text()):
        await cluster.create_if_absent(_CRDS, crd)
    for name, spec in ((ROOT, {"reclaimable": False}), (DEFAULT_QUEUE, {"parent": ROOT})):
        queue = {"apiVersion": VOLCANO, "kind": "Queue", "metadata": {"name": name}, "spec": spec}
        for failures in range(_MAX_FAILURES + 1):
            try:
                await cluster.create_if_absent(f"/apis/{VOLCANO}/queues", queue)
                break
            except ApiError as error:
                if error.status != 404 or failures == _MAX_FAILURES:
                    raise
                await pause(failures)
