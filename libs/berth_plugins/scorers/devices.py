"""Preferences that come from a node's accelerators."""

from collections.abc import Iterable

from berth_model.api.config.card_policy import NUMA_FIRST, policy_words
from berth_model.api.devices import Layout
from berth_model.api.quantity import is_accelerator
from berth_model.framework.index.arrays import Column, np
from berth_model.framework.layouts import shape_in_job
from berth_model.framework.scorer import Scorer, Scoring


class KeepAcceleratorNodes(Scorer):
    def keys(self, scoring: Scoring) -> Iterable[Column]:
        if scoring.pod.resource_claims or any(map(is_accelerator, scoring.pod.shape.resources)):
            return ()
        return (-scoring.index.has_accelerators.astype(np.int64),)

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        return "it has accelerators, which are kept for pods that want them"


class FamilyScore(Scorer):
    """For hardware that makes one fitting node better than another, whatever the node policy."""

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        state, request = scoring.state, shape_in_job(scoring.state, scoring.pod).devices
        if not (request and (score := state.families[request.family].score)):
            return ()
        return (scoring.index.labels.of_accounts(request, lambda it: score(request, it), scoring.candidates),)

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        return "its free devices suited the pod less"


class CloseDevices(Scorer):
    """A pod that wants its devices close together prefers the nodes where they can be."""

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        request = scoring.pod.shape.devices
        if not (request and (several := [ask for ask in request.asks if ask.count > 1])):
            return ()
        devices = scoring.index.devices.get(request.family)
        words = policy_words(request.policy or scoring.state.config.gpu_scheduler_policy)
        if not devices or (NUMA_FIRST not in words and request.layout is not Layout.LARGEST_GROUP):
            return ()
        return (-np.sum([devices.groups_needed(request, ask) for ask in several], axis=0),)

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        return "the pod's devices would lie further apart there"
