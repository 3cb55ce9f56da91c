"""A pod's claims must be usable, their volumes within reach, and the node below its limit of attached volumes."""

from collections.abc import Iterable

from berth_model.api import events as e
from berth_model.api import facts as f
from berth_model.api.batch import Record
from berth_model.api.objects import Pod
from berth_model.api.reasons import Miss
from berth_model.framework.filter import COMMIT, PLAN, Filter, Picks
from berth_model.framework.index.arrays import Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.state import State
from berth_model.state.rules.indexes import Label, required_labels, required_node_labels
from berth_model.state.rules.moves import Move, moves_in
from berth_model.state.rules.volume_binding import check_attach_limits, check_claims, pick_volumes


class _ForClaims(Filter):
    stages = (PLAN, COMMIT)  # After that the volumes are being bound.

    def applies(self, state: State, pod: Pod) -> bool:
        return bool(pod.shape.claims)

    def signature(self, state: State, pod: Pod) -> None:
        return None


class VolumesFilter(_ForClaims):
    repicks = True

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        storage = state.rules.storage
        found = check_claims(storage, state.rules.placed, pod) or pick_volumes(storage, pod, account.node)
        if isinstance(found, Miss):
            return found
        picks.volumes = found
        return None

    def mask(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        for use in pod.shape.claims:
            volume = state.rules.storage.bound_volume(use.claim)
            if volume and (labels := required_node_labels(volume.affinity)):
                rows = rows & np.logical_or.reduce([index.labels.among(key, [it]) for key, it in labels])
        return rows

    def requeue_nodes(self, state: State, record: Record) -> Iterable[str]:
        if not state.waiting_pods.by_claim:
            return ()
        match state.rules.fact_in(record.event):
            case f.Claim(key=key) if _is_awaited(state, key):
                return sorted(state.ledger.nodes)
            case f.Volume() as volume:
                return _after_volume(state, volume)
            case f.StorageCapacity(nodes=nodes):
                return _labelled(state, required_labels(nodes))
            case f.StorageClass() | f.StorageDriver():
                return sorted(state.ledger.nodes)
        moves = moves_in(record.event, state.ledger, state.rules.placed)
        helps = isinstance(record.event, e.PlanRejected) or any(_helps_elsewhere(state, it) for it in moves)
        return sorted(state.ledger.nodes) if helps else ()


class AttachLimitsFilter(_ForClaims):
    reports_last = True

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        return check_attach_limits(state.rules.storage, state.rules.placed, pod, account.node.name)

    def requeue_nodes(self, state: State, record: Record) -> Iterable[str]:
        if not state.waiting_pods.by_claim:
            return ()
        match state.rules.fact_in(record.event):
            case f.AttachLimits(key=node) | f.Attachment(node=node):
                return (node,)
            case f.Claim(key=key):
                # It may count against another driver's limit from now on.
                return sorted(node for node, on in state.rules.placed.claims_on.items() if key in on)
            case _:
                return ()


def _is_awaited(state: State, claim: str) -> bool:
    return any(uid not in state.ledger.allocations for uid in state.waiting_pods.by_claim.get(claim, ()))


def _after_volume(state: State, volume: f.Volume) -> Iterable[str]:
    storage = state.rules.storage
    known = storage.volumes.get(volume.key, volume)
    # A claim that it was promised to may now have to look elsewhere.
    promised = (volume.claim, known.claim, *storage.picked_for.get(volume.key, ()))
    if any(_is_awaited(state, claim) for claim in promised):
        return sorted(state.ledger.nodes)
    return () if volume.claim else _labelled(state, required_node_labels(volume.affinity))


def _labelled(state: State, labels: list[Label]) -> list[str]:
    if not labels:
        return sorted(state.ledger.nodes)
    return [node for key, value in labels for node in state.rules.topology.domains(key).nodes.get(value, ())]


def _helps_elsewhere(state: State, move: Move) -> bool:
    known, waiting = state.rules.storage.claims, state.waiting_pods.by_claim
    if move.before and not move.after:
        # It frees a volume that was only picked, or a claim that admits one pod.
        claims = (known.get(use.claim) for use in move.before.shape.claims)
        return any(it is None or not it.bound or (it.is_exclusive and it.key in waiting) for it in claims)
    if move.after and not move.before:
        # Its mates may now join it on a volume that is yet to be made.
        claims = (known.get(use.claim) for use in move.after.shape.claims)
        return any(
            it and it.selected_node and not it.bound and len(waiting.get(it.key, ())) > 1 for it in claims
        )
    return False
