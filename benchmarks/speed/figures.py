"""A measurement beside its target."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Figure(NamedTuple):
    measure: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def is_missed(self) -> bool:
        return self.value < (self.at_least or 0) or (self.at_most is not None and self.value > self.at_most)

    def __str__(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        target = "".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        verdict = "MISSED" if self.is_missed else "met" if target else ""
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{self.measure:<62} {value + self.unit:>10} {target:>8} {verdict:<6} {self.detail}".rstrip()


class NotMeasured(NamedTuple):
    measure: str
    why: str

    @property
    def is_missed(self) -> bool:
        return False

    def __str__(self) -> str:
        return f"{self.measure:<62} NOT MEASURED: {self.why}"


class Invalid(Exception):
    """The run's result is wrong, so its speed means nothing."""


def medians(runs: Iterable[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*runs, strict=True)]
