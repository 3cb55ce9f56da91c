"""Pods whose binding the API server refused sit out for a while, so that they cannot hog free room."""

from typing import NamedTuple

from berth_model.reasons import Reason, Refusal

FIRST_DELAY_MS = 1000
MAX_DELAY_MS = 5 * 60_000


class Setback(NamedTuple):
    refusals: int
    until_ms: int
    refusal: Refusal


def after_refusal(before: Setback | None, why: str, now_ms: int) -> Setback:
    refusals = before.refusals + 1 if before else 1
    delay_ms = min(MAX_DELAY_MS, FIRST_DELAY_MS << min(refusals - 1, 20))
    return Setback(refusals, now_ms + delay_ms, Refusal(Reason.BIND_FAILED, f"It could not be bound: {why}"))
