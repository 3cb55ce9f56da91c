"""What node policies see of DRA devices, and the preference for a claim's earlier alternatives."""

from collections.abc import Callable, Iterable

from berth_model.api.dra import ExactRequest
from berth_model.api.reasons import Miss
from berth_model.dra.allocator import preference
from berth_model.dra.bounds import NodeUse
from berth_model.framework.index.arrays import Column, np
from berth_model.framework.scorer import Scorer, Scoring
from berth_model.ledger import Account
from berth_plugins.dra.pod_claims import PodClaims, may_use_dra


class FirstAvailable(Scorer):
    def keys(self, scoring: Scoring) -> Iterable[Column]:
        specs = {need.entry: need.spec for need in scoring.pod.shape.resource_claims}
        if not any(len(alternatives) > 1 for spec in specs.values() for alternatives in spec.requests):
            return ()
        state, index = scoring.state, scoring.index
        claims = PodClaims(state, scoring.pod)

        def score(account: Account) -> int:
            found = claims.choose(account.node)
            return (
                0 if isinstance(found, Miss) else preference(specs, {it.entry: it.allocation for it in found})
            )

        # A cached score holds until its own node changes.
        if claims.are_all_open and not state.dra.shared_pools:
            name = "preference", claims.key, claims.affordable()
            return (index.labels.of_accounts(name, score, scoring.candidates),)
        scores = index.all_rows.astype(np.int64)
        rows = scoring.candidates.nonzero()[0].tolist()
        scores[rows] = [score(index.accounts[row]) for row in rows]
        return (scores,)

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        return "a claim would have got a later one of its firstAvailable requests there"


def claimed_load(scoring: Scoring) -> Column | None:
    """How much is taken of the DRA devices that could serve the pod, in millionths. None if it needs none."""
    return _measured(scoring, "load", NodeUse.load)


def tightest_fit(scoring: Scoring) -> Column | None:
    """What is taken of the fullest DRA devices that could still serve the pod. Higher leaves more devices whole."""
    return _measured(scoring, "tightest fit", NodeUse.tightest_fit)


def _measured(
    scoring: Scoring, name: str, measure: Callable[[NodeUse, list[ExactRequest]], int]
) -> Column | None:
    state = scoring.state
    if not may_use_dra(state, scoring.pod):
        return None
    claims = PodClaims(state, scoring.pod)

    def value(account: Account) -> int:
        specs = claims.open_specs(account.node).values()
        requests = [it for spec in specs for alternatives in spec.requests for it in alternatives]
        return measure(NodeUse(state.dra.catalog.on_node(account.node), state.ledger.claims.usage), requests)

    return scoring.index.labels.of_accounts((name, claims.key), value, scoring.candidates)
