"""Devices as columns: which nodes could serve a request, and how loaded their devices are."""

from typing import NamedTuple

from berth_model.api.devices import IDLE, WHOLE, Ask, Device, DeviceRequest, Use
from berth_model.api.objects import Node
from berth_model.framework.index.arrays import Column, Mask, np, share
from berth_model.ledger import Account


class _Row(NamedTuple):
    """What a row was last filled from, so that a charge rewrites only the devices that it touched."""

    node: Node
    devices: list[Device]
    capacity: Use
    uses: list[Use | None]


class DeviceColumns:
    """One family's devices, indexed by position on the node and then by row."""

    def __init__(self, devices: int, rows: int) -> None:
        def zeros() -> Column:
            return np.zeros((devices, rows), np.int64)

        self.memory_mib = zeros()  # What a percentage is taken of.
        self.free_memory_mib = zeros() - 1  # -1 where it takes no more.
        self.free_cores = zeros()
        self.present = np.zeros((devices, rows), np.bool_)
        self.registered = np.zeros(rows, np.bool_)
        self.load = np.zeros(rows, np.int64)
        self._idle = np.zeros((devices, rows), np.bool_)
        self._room_mib = zeros() - 1  # The most that one more container can have.
        self._largest_share_mib, self._unit_mib = zeros(), zeros() + 1
        self._total_mib, self._total_cores = zeros() + 1, zeros()
        self._core_units: Column | None = None  # Until a device has some. The others have 100 here.
        self._carved = np.zeros(rows, np.bool_)  # One device may give a container several instances.
        # Text is held as numbers: a group by its rank on the node, the rest by first appearance.
        self._group, self._id, self.kind = zeros(), zeros(), zeros()
        self._ids: dict[str, int] = {}
        self.kinds: dict[Device, int] = {}
        self._rows: list[_Row | None] = [None] * rows

    def fill(self, row: int, family: str, account: Account) -> None:
        known = self._rows[row]
        if known is None or known.node is not account.node:
            devices = [device for device in account.node.devices if device.family == family]
            known = self._rows[row] = _Row(account.node, devices, _capacity(devices), [None] * len(devices))
            self._describe(row, devices)
        _, devices, capacity, uses = known
        slots = memory_mib = cores = 0
        for position, device in enumerate(devices):
            use = account.device_use.get(device.id, IDLE)
            if use is not uses[position]:
                uses[position] = use
                self._note_use((position, row), device, use)
            if use is not IDLE:
                slots, memory_mib, cores = slots + use.slots, memory_mib + use.memory_mib, cores + use.cores
        # HAMi's node score.
        self.load[row] = (
            share(slots, capacity.slots)
            + share(cores, capacity.cores)
            + share(memory_mib, capacity.memory_mib)
        )

    def could_serve(self, request: DeviceRequest, ask: Ask) -> Mask:
        fitting = self.fitting(request, ask)
        some: Mask = np.logical_or.reduce(fitting)
        return some if ask.count == 1 else some & (self._carved | (fitting.sum(axis=0) >= ask.count))

    def groups_needed(self, request: DeviceRequest, ask: Ask) -> Column:
        """Over how many NUMA nodes, or the like, the container's devices would have to lie."""
        fitting = self.fitting(request, ask)
        sizes = [(fitting & (self._group == group)).sum(axis=0) for group in range(self._group.max() + 1)]
        needed: Column = 1 + (np.sort(sizes, axis=0)[::-1].cumsum(axis=0) < ask.count).sum(axis=0)
        return needed

    def free_percent(self, rows: Column) -> Column:
        """Of each device in these rows, by the scarcer of memory and cores."""
        memory = WHOLE * self.free_memory_mib.take(rows, axis=1) // self._total_mib.take(rows, axis=1)
        total = self._total_cores.take(rows, axis=1)
        cores = np.where(total, WHOLE * self.free_cores.take(rows, axis=1) // np.maximum(total, 1), WHOLE)
        free: Column = np.maximum(np.minimum(memory, cores), 0)
        return free

    def fitting(self, request: DeviceRequest, ask: Ask) -> Mask:
        if ask.memory_mib:
            fitting = self._room_mib >= ask.memory_mib
        else:
            wanted = np.minimum(self.memory_mib * ask.memory_percent // 100, self._largest_share_mib)
            if request.unit_mib > 1:
                wanted -= wanted % self._unit_mib
            fitting = self.free_memory_mib >= wanted
        if ask.cores and self._core_units is None:
            fitting &= self.free_cores >= ask.cores
        elif ask.cores and self._core_units is not None:
            fitting &= self.free_cores >= np.maximum(1, self._core_units * ask.cores // WHOLE)
        if ask.cores == WHOLE or request.idle_only:
            fitting &= self._idle
        for rule in request.filters:
            if rule.by == "id":
                listed = [self._ids[each] for each in rule.values if each in self._ids]
                fitting &= np.isin(self._id, listed, invert=rule.exclude)
            else:
                fitting &= np.isin(self.kind, [kind for one, kind in self.kinds.items() if rule.allows(one)])
        return fitting

    def _note_use(self, at: tuple[int, int], device: Device, use: Use) -> None:
        self._idle[at] = use.is_idle
        self.free_cores[at] = WHOLE if device.profiles else device.cores - use.cores
        self.free_memory_mib[at] = free_mib = _free_memory_mib(device, use)
        self._room_mib[at] = min(free_mib, device.largest_share_mib)

    def _describe(self, row: int, devices: list[Device]) -> None:
        """What only a change to the node can change."""
        count, groups = len(devices), sorted({device.numa for device in devices})
        self.registered[row] = count > 0
        self._carved[row] = any(device.profiles for device in devices)
        self.present[:count, row], self.present[count:, row] = True, False
        self.free_memory_mib[count:, row] = self._room_mib[count:, row] = -1
        self._total_mib[:count, row] = [max(1, device.memory_mib) for device in devices]
        self._total_cores[:count, row] = [0 if device.profiles else device.cores for device in devices]
        self.memory_mib[:count, row] = [device.registered_mib or device.memory_mib for device in devices]
        self._largest_share_mib[:count, row] = [device.largest_share_mib for device in devices]
        self._unit_mib[:count, row] = [device.unit_mib for device in devices]
        if self._core_units is None and any(device.core_units for device in devices):
            self._core_units = np.full_like(self.free_cores, WHOLE)
        if self._core_units is not None:
            self._core_units[:count, row] = [device.core_units or WHOLE for device in devices]
        self._group[:count, row] = [groups.index(device.numa) for device in devices]
        self._id[:count, row] = [self._ids.setdefault(device.id, len(self._ids)) for device in devices]
        self.kind[:count, row] = [self.kinds.setdefault(_kind_of(it), len(self.kinds)) for it in devices]


def _kind_of(device: Device) -> Device:
    """Without what tells it from others of its model and size."""
    return Device(
        device.family,
        "",
        0,
        device.model,
        device.slots,
        device.memory_mib,
        device.cores,
        mode=device.mode,
        physical_mib=device.physical_mib,
        registered_mib=device.registered_mib,
        unit_mib=device.unit_mib,
        core_units=device.core_units,
    )


def _capacity(devices: list[Device]) -> Use:
    return Use(
        sum(device.slots for device in devices),
        sum(device.memory_mib for device in devices),
        sum(device.cores for device in devices),
    )


def _free_memory_mib(device: Device, use: Use) -> int:
    usable = device.healthy and not device.cordoned and use.slots < device.slots and not use.exclusive
    return device.memory_mib - use.memory_mib if usable else -1


def could_serve(devices: DeviceColumns | None, request: DeviceRequest) -> Mask | bool:
    if devices is None:
        return request.count_only
    mask = devices.could_serve(request, request.asks[0])
    for ask in request.asks[1:]:
        mask &= devices.could_serve(request, ask)
    return mask | ~devices.registered if request.count_only else mask
