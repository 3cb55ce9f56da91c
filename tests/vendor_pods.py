"""Containers that ask for the cards of HAMi's other vendors."""

from berth_sandbox.plugins.flavours import NVIDIA
from berth_sandbox.plugins.vendors import VENDORS

# These sections are in HAMi's own file. They turn on what a bare count could not tell from another plugin's.
DEVICE_CONFIG = {vendor: {} for vendor in ("amd", "biren", "vastai", "metax", "enflame")}


def names_of(vendor):
    return NVIDIA if vendor == "nvidia" else VENDORS[vendor].names


def asking(vendor, count=1, *, memory=None, cores=None, name="main"):
    """Sizes are in the vendor's own units."""
    names = names_of(vendor)
    amounts = [(names.count, count), (names.memory, memory), (names.cores, cores)]
    limits = {resource: str(amount) for resource, amount in amounts if amount is not None}
    return {"name": name, "image": "pause", "resources": {"limits": limits}}
