"""Reads what pods and PodGroups want done about faults, and how a pod has failed."""

from msgspec.structs import replace

from berth_model.fabric.facts import Marks
from berth_model.objects import Phase, PodStatus
from berth_model.repair import policy
from berth_model.text import printable
from berth_watcher.manifests import Metadata, PodStatusManifest

_SERVING_APPS = ("mindie-ms-controller", "mindie-ms-coordinator")
_REJECTIONS = (
    *("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "NodePorts", "TaintToleration"),
    *("TopologyAffinityError", "SMTAlignmentError", "InvalidNodeInfo"),
)


def read_recovery(metadata: Metadata) -> Marks:
    labels, annotations = metadata.labels, metadata.annotations
    marks = {
        key: printable(text.strip(), 80)
        for key in policy.KEYS
        if (text := labels.get(key) or annotations.get(key))
    }
    if "ome.io/inferenceservice" in labels or labels.get("app") in _SERVING_APPS:
        marks[policy.PATH] = "pod"
    return tuple(marks.items())


def with_failure(status: PodStatus, written: PodStatusManifest) -> PodStatus:
    if status.phase is Phase.FAILED and written.reason.startswith(_REJECTIONS):
        return replace(status, rejected=printable(written.reason, 100))
    crashes = [end for each in written.container_statuses if (end := each.last_state.terminated).exit_code]
    if not crashes:
        return status
    times_ms = (int(each.finished_at.timestamp()) * 1000 for each in crashes if each.finished_at)
    return replace(status, crashed=True, crashed_ms=max(times_ms, default=0))
