"""What the sections of the configuration are made of.

The string under each field is its meaning, which `make docs` puts into docs/configuration.md and the chart's schema.
"""

from typing import Annotated, ClassVar

import msgspec

Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?\Z", max_length=317)]
Factor = Annotated[int, msgspec.Meta(ge=0, le=2**20)]
# It becomes part of annotation keys and of device strings.
Word = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*\Z", max_length=40)]
Seconds = Annotated[int, msgspec.Meta(ge=1, le=30 * 86_400)]


class Section(msgspec.Struct, frozen=True, rename="camel"):
    """Defaults are written out, so a later change of default does not change the meaning of a log.

    An unknown key is passed over, since a newer watcher records its settings while older services still run.
    It is `berth_runtime.config` that refuses one in the file.
    """

    # Keys of HAMi's file that Berth has no use for, and that could pass for a slip of the section's own.
    unread_keys: ClassVar[tuple[str, ...]] = ()
