"""The version at which a waiting pod is next written or bound.

The log keeps a pod's version only when one of its facts changes, and a condition is none. Without this, each pod that
had been told why it waits would cost a refused Binding and a read.
"""

from typing import NamedTuple

from berth_binder.api.cluster import LiveObject
from berth_model.api.objects import Pod
from berth_model.state import State


class _Written(NamedTuple):
    logged: str
    version: str
    voided: int


class PodVersions:
    """A version that is out of date costs a conflict, and nothing else."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._written: dict[str, _Written] = {}

    def note(self, live: LiveObject) -> None:
        """`live` is the answer to a write."""
        pod = self._state.pods.get(live.metadata.uid)
        if pod and pod.wants_node:
            self._written[pod.uid] = _Written(pod.version, live.metadata.resource_version, live.voided)

    def forget(self, uid: str) -> None:
        self._written.pop(uid, None)

    def of(self, pod: Pod) -> str:
        """One at which the pod's void mark was no higher than the log says."""
        written = self._written.get(pod.uid)
        if written and written.logged == pod.version and written.voided <= self._state.attempt(pod):
            return written.version
        return pod.version
