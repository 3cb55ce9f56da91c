"""Inter-pod affinity and anti-affinity, in both directions."""

from collections.abc import Iterator

from berth_model.objects import Pod
from berth_model.reasons import Cause
from berth_model.rules.indexes import SelectorIndex
from berth_model.rules.residents import HeldTerms, Residents
from berth_model.rules.topology import Fence, Leaning, Topology
from berth_model.rules.wants import PodTerm


def affinity_fences(residents: Residents, topology: Topology, pod: Pod) -> Iterator[Fence]:
    if peers := pod.shape.peers:
        if peers.affinity:
            yield from _company(residents, topology, pod, peers.affinity)
        for term in peers.anti_affinity:
            taken = residents.where(term.pods).by_domain(topology.domains(term.topology_key))
            yield Fence(Cause.POD_ANTI_AFFINITY, term.topology_key, taken)
    for key, holders, _ in _selecting(residents, topology, residents.repelling, pod):
        yield Fence(Cause.REPELLED, key, holders)


def _selecting(
    residents: Residents, topology: Topology, lists: SelectorIndex[bytes, HeldTerms], pod: Pod
) -> Iterator[Leaning]:
    """Where the pods are whose terms select this one: once for each list and each key that some node has."""
    for terms, holders in lists.near(pod.labels):
        if weights := residents.selection(terms, pod).weights:
            for key in sorted(weights.keys() & topology.label_keys()):
                yield Leaning(key, holders.by_domain(topology.domains(key)), weights[key])


def _company(residents: Residents, topology: Topology, pod: Pod, terms: tuple[PodTerm, ...]) -> list[Fence]:
    # As in Kubernetes, only a pod that matches every term counts for any of them.
    company = residents.where(*(term.pods for term in terms))
    keys = [term.topology_key for term in terms]
    fences = [Fence(Cause.POD_AFFINITY, key, company.by_domain(topology.domains(key)), True) for key in keys]
    if any(fence.domains for fence in fences) or not all(residents.is_in(term.pods, pod) for term in terms):
        return fences
    # The first of a set of pods that want each other's company has to start somewhere.
    return [Fence(Cause.POD_AFFINITY, key, topology.domains(key).nodes, True) for key in keys]


def affinity_leanings(residents: Residents, topology: Topology, pod: Pod) -> Iterator[Leaning]:
    """The pod's own preferences, and those that placed pods have about it."""
    for term in pod.shape.peers.preferred if pod.shape.peers else ():
        counts = residents.where(term.pods).by_domain(topology.domains(term.topology_key))
        yield Leaning(term.topology_key, counts, term.weight)
    yield from _selecting(residents, topology, residents.preferring, pod)
