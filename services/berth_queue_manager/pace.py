"""Keeps one tenant's refusals to about a fifth of placement's time, so that its flood delays only itself.

Each refusal is a debt that time pays off. A tenant that owes too much has its doubtful requests offered a few at a
time, with rests in between, and others go ahead of them.
"""

from typing import NamedTuple

from berth_model.snapshot import DebtImage, PaceMemory
from berth_queue_manager.lines import Tenant

# A unit of placement's effort takes it about 16 µs, and is paid off in five times that.
DEBT_MICROSECONDS_PER_EFFORT = 80
ALLOWANCE_MS = 500
# Past the allowance, a round holds about this much debt. Each round wakes seven processes, so it should not be less.
RATION_MS = 100


class _Debt(NamedTuple):
    paid_at_ms: int = 0
    largest_ms: int = 0  # It is forgiven: one costly claim is no flood.
    last_ms: int = 0

    @property
    def allowed_at_ms(self) -> int:
        return self.paid_at_ms - self.largest_ms - ALLOWANCE_MS


class Pace:
    def __init__(self) -> None:
        self._round_ms = 0
        self._debts: dict[Tenant, _Debt] = {}

    def recall(self, memory: PaceMemory) -> None:
        self._round_ms = memory.round_ms
        self._debts = {
            Tenant(it.queue, it.namespace, it.priority): _Debt(it.paid_at_ms, it.largest_ms, it.last_ms)
            for it in memory.debts
        }

    def memory(self) -> PaceMemory:
        return PaceMemory(self._round_ms, tuple(DebtImage(*who, *debt) for who, debt in self._debts.items()))

    def begin_round(self, now_ms: int) -> None:
        """Debts date from their round, since placement's clock may differ from the queue manager's."""
        self._round_ms = now_ms
        self._debts = {tenant: debt for tenant, debt in self._debts.items() if debt.paid_at_ms > now_ms}

    def charge(self, tenant: Tenant, effort: int) -> None:
        if cost_ms := effort * DEBT_MICROSECONDS_PER_EFFORT // 1000:
            debt = self._debts.get(tenant, _Debt(self._round_ms))
            self._debts[tenant] = _Debt(debt.paid_at_ms + cost_ms, max(debt.largest_ms, cost_ms), cost_ms)

    def ration(self, tenant: Tenant, now_ms: int) -> int | None:
        """How many doubtful lines of the tenant may be offered now. None for all."""
        debt = self._debts.get(tenant)
        if debt is None or now_ms >= debt.allowed_at_ms:
            return None
        return max(1, RATION_MS // debt.last_ms) if now_ms >= self.next_ration_ms(tenant) else 0

    def next_ration_ms(self, tenant: Tenant) -> int:
        return self._debts[tenant].allowed_at_ms - RATION_MS
