"""Annotations in a form in which two schedulers that break a tie differently write the same."""

import re
from collections import defaultdict
from fractions import Fraction

from berth_sandbox.plugins import hami
from berth_sandbox.plugins.vendor_plugins import MLU_PROFILE, MTHREADS_INDEX

_CARD = re.compile(r"(?<![^:])[^,:]+")


def entries_of(names, annotations):
    """Those of the containers that have devices."""
    return [entry for entry in hami.decode_devices(annotations[names.allocated], names.kind) if entry]


def loads(cards, grants):
    """By card, HAMi's measure: the sum of the used fractions of slots, memory and cores."""
    by_id, load = {card.id: card for card in cards}, defaultdict(Fraction)
    for grant in grants:
        card = by_id[grant.uuid]
        parts = ((1, card.count), (grant.memory_mib, card.devmem), (grant.cores, card.devcore))
        load[card.id] += sum(Fraction(used, total) for used, total in parts if total)
    return load


def comparable(names, annotations, cards, load, *, has_init):
    """A card is named by its load and by its place in the pod. A time keeps only its unit.

    An init container's card is not compared, since Berth prefers one that the pod keeps anyway.
    """
    used = dict.fromkeys(grant.uuid for entry in entries_of(names, annotations)[has_init:] for grant in entry)
    labels = {card_id: f"<card {place} at {float(load[card_id]):.4f}>" for place, card_id in enumerate(used)}
    by_index = {str(card.index): labels.get(card.id, "<another card>") for card in cards}

    def rewritten(key, text):
        if key in (names.allocated, names.to_allocate):
            entries = [entry for entry in text.split(";") if entry]
            init = [_CARD.sub("<any card>", entry) for entry in entries[:has_init]]
            return init + [
                _CARD.sub(lambda it: labels.get(it[0], it[0]), entry) for entry in entries[has_init:]
            ]
        if key == MTHREADS_INDEX:
            return ",".join(by_index[index] for index in text.split(","))
        if key == MLU_PROFILE:
            index, _, size = text.partition("_")
            return f"{by_index[index]}_{size}"
        return re.sub(r"\d", "0", text) if key.endswith("-time") else text

    written = {key: rewritten(key, text) for key, text in annotations.items()}
    if boards := {card.id: card.custominfo["AIC"] for card in cards if card.custominfo}:
        written["boards"] = [
            len({boards[it.uuid] for it in entry}) for entry in entries_of(names, annotations)
        ]
    return written
