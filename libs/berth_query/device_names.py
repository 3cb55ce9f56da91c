"""A device is named NODE/ID, since some plugins use the same ids on every node. A unique id will do alone."""

from collections.abc import Sequence

from berth_model.errors import BadInput
from berth_model.text import quoted, some_of


def split_device_name(name: str) -> tuple[str, str]:
    """The node, which is empty if the name has none, and the id."""
    node, slash, device = name.partition("/")
    return (node, device) if slash else ("", name)


def require_one_node(device: str, nodes: Sequence[str]) -> None:
    if len(nodes) > 1:
        names = sorted(nodes)
        raise BadInput(
            f"{quoted(device)} is a device on each of the nodes {some_of(names)}; "
            f"name one as NODE/ID, such as {names[0]}/{device}"
        )
