"""Inter-pod affinity and anti-affinity, in both directions."""

from collections.abc import Iterator

from berth_model.objects import Pod
from berth_model.reasons import Cause
from berth_model.rules.residents import Residents
from berth_model.rules.topology import Fence, Leaning, Topology
from berth_model.rules.wants import PodTerm


def affinity_fences(residents: Residents, topology: Topology, pod: Pod) -> Iterator[Fence]:
    if peers := pod.shape.peers:
        if peers.affinity:
            yield from _company(residents, topology, pod, peers.affinity)
        for term in peers.anti_affinity:
            taken = residents.where(term.pods).by_domain(topology.domains(term.topology_key))
            yield Fence(Cause.POD_ANTI_AFFINITY, term.topology_key, taken)
    for term, holders in residents.selecting(residents.repelling, pod):
        yield Fence(Cause.REPELLED, term.topology_key, holders.by_domain(topology.domains(term.topology_key)))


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
    own = (
        [(term, residents.where(term.pods)) for term in pod.shape.peers.preferred] if pod.shape.peers else []
    )
    for term, pods in (*own, *residents.selecting(residents.preferring, pod)):
        yield Leaning(term.topology_key, pods.by_domain(topology.domains(term.topology_key)), term.weight)
