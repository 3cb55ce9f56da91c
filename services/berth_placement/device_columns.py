"""Devices as columns: which nodes could serve a request, and how loaded their devices are."""

import numpy as np

from berth_model.devices import Ask, DeviceRequest
from berth_model.ledger import Account
from berth_placement.arrays import Mask, share


class DeviceColumns:
    """One family's devices, indexed by position on the node and then by row."""

    def __init__(self, devices: int, rows: int) -> None:
        self.memory_mib = np.zeros((devices, rows), np.int64)
        self.free_memory_mib = np.full((devices, rows), -1, np.int64)  # -1 where it takes no more.
        self.free_cores = np.zeros((devices, rows), np.int64)
        self.registered = np.zeros(rows, np.bool_)
        self.load = np.zeros(rows, np.int64)

    def fill(self, row: int, family: str, account: Account) -> None:
        devices = [device for device in account.node.devices if device.family == family]
        uses = [account.use(device.id) for device in devices]
        count = len(devices)
        self.registered[row] = count > 0
        self.free_memory_mib[count:, row] = -1
        self.memory_mib[:count, row] = [device.memory_mib for device in devices]
        self.free_cores[:count, row] = [
            device.cores - use.cores for device, use in zip(devices, uses, strict=True)
        ]
        self.free_memory_mib[:count, row] = [
            device.memory_mib - use.memory_mib if device.healthy and use.slots < device.slots else -1
            for device, use in zip(devices, uses, strict=True)
        ]
        # HAMi's node score.
        self.load[row] = (
            share(sum(use.slots for use in uses), sum(device.slots for device in devices))
            + share(sum(use.cores for use in uses), sum(device.cores for device in devices))
            + share(sum(use.memory_mib for use in uses), sum(device.memory_mib for device in devices))
        )

    def could_serve(self, ask: Ask) -> Mask:
        memory_mib = ask.memory_mib or self.memory_mib * ask.memory_percent // 100
        fitting = (self.free_memory_mib >= memory_mib) & (self.free_cores >= ask.cores)
        enough: Mask = fitting.sum(axis=0) >= ask.count
        return enough


def could_serve(devices: DeviceColumns | None, request: DeviceRequest) -> Mask | bool:
    if devices is None:
        return request.count_only
    mask: Mask = np.logical_and.reduce([devices.could_serve(ask) for ask in request.asks])
    return mask | ~devices.registered if request.count_only else mask
