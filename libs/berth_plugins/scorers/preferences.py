"""What a pod, its queue and its cluster prefer, by Kubernetes' and Volcano's rules."""

from collections.abc import Iterable

from berth_model.api.objects import Node
from berth_model.api.selectors import NodeRules
from berth_model.api.value import fingerprint
from berth_model.framework.index.arrays import Column, np
from berth_model.framework.index.label_columns import LabelColumns
from berth_model.framework.scorer import Scorer, Scoring
from berth_model.state.rules.affinity import affinity_preferences
from berth_model.state.rules.label_domains import TopologyPreference
from berth_model.state.rules.scaling import groups_to_fill, priority
from berth_model.state.rules.spread import spread_preferences
from berth_plugins.filters.node_groups import node_groups_of
from berth_plugins.filters.numa import extra_numa_nodes

_NO_RULES = NodeRules()


class _Preference(Scorer):
    subject: str

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        return f"it suited the pod's preferences less ({self.subject})"


class AvoidDrainingNodes(Scorer):
    """Many pods tolerate every taint, and packing would send them back to the node that they had to leave."""

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        rows = list(scoring.index.labels.draining)
        if not (rows and scoring.candidates[rows].any()):
            return ()
        key = np.zeros(len(scoring.candidates), np.int64)
        key[rows] = -1
        return (key,)

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        return "it was cordoned, or an autoscaler was removing it"


class SoftTaints(_Preference):
    subject = "a PreferNoSchedule taint"

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        if not scoring.index.labels.softly_tainted:
            return ()
        rules = scoring.pod.shape.rules or _NO_RULES

        def score(node: Node) -> int:
            return -sum(it.effect == "PreferNoSchedule" and not rules.tolerates(it) for it in node.taints)

        return (scoring.index.labels.of_nodes(("taints", rules.tolerations), score),)


class PreferredNodeGroups(_Preference):
    subject = "its queue's node groups"

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        if not (groups := node_groups_of(scoring.state, scoring.pod)):
            return ()
        return (
            scoring.index.labels.of_nodes(("node groups", groups), lambda node: groups.liking(node.labels)),
        )


class PreferredNodeAffinity(_Preference):
    subject = "node affinity"

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        if not (preferred := (scoring.pod.shape.rules or _NO_RULES).preferred):
            return ()

        def score(node: Node) -> int:
            return sum(it.weight for it in preferred if it.term.matches(node.name, node.labels))

        return (scoring.index.labels.of_nodes(("affinity", preferred), score),)


class PreferredPodAffinity(_Preference):
    subject = "pod affinity"

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        rules, pod = scoring.state.rules, scoring.pod
        if not (pod.shape.peers or rules.placed.preferred_affinity.items):
            return ()
        return _points(scoring.index.labels, affinity_preferences(rules.placed, rules.topology, pod))


class PreferredSpread(_Preference):
    subject = "topology spread"

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        rules, pod, labels = scoring.state.rules, scoring.pod, scoring.index.labels
        if not (pod.shape.peers and (spread := list(spread_preferences(rules.placed, rules.topology, pod)))):
            return ()
        # A node without the label has no pods in its domain, and must not win for that.
        is_labelled = np.logical_and.reduce([labels.has(each.key) for each in spread])
        return is_labelled.astype(np.int64), *_points(labels, spread)


class ScalingPriority(_Preference):
    subject = "scaling priority"

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        state, labels = scoring.state, scoring.index.labels
        if not (groups := groups_to_fill(state.rules, state.config.scaling, scoring.pod)):
            return ()
        key = labels.of_nodes(fingerprint(groups), lambda node: priority(groups, node.labels))
        return (key,) if np.count_nonzero(key) else ()  # The built-in groups match no node of most clusters.


class FewestNumaNodes(_Preference):
    subject = "NUMA"

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        if not scoring.state.rules.numa.has_reports:
            return ()
        return (-extra_numa_nodes(scoring.state, scoring.pod, scoring.index, scoring.candidates),)


def _points(labels: LabelColumns, preferences: Iterable[TopologyPreference]) -> list[Column]:
    columns = [each.weight * labels.lookup(each.key, each.counts) for each in preferences]
    return [np.add.reduce(columns)] if columns else []
