"""Short logs with snapshots, which between them use each field that any workload of `test_restoring` does."""

import gzip
from random import Random

import msgspec

from berth_log.codec import decode_events, encode
from berth_log.store.snapshots import unpack
from berth_model.api.batch import Batch, Header
from tests.model.state.snapshots import at_markers
from tests.model.state.test_restoring import WORKLOADS, logs_of


class Sample(msgspec.Struct):
    batches: list[tuple[Header, msgspec.Raw]]
    snapshots: dict[int, list[msgspec.Raw]]  # By the index of their marker.

    def log(self):
        return [Batch(header, decode_events(header, events)) for header, events in self.batches]

    def parts(self, index):
        return [gzip.compress(bytes(part)) for part in self.snapshots[index]]


def fields_in(value):
    """Those that are written, since they differ from their defaults."""
    if isinstance(value, msgspec.Struct):
        kind, names, defaults = type(value), value.__struct_fields__, value.__struct_defaults__
        default_of = dict(zip(reversed(names), reversed(defaults), strict=False))
        yield kind, ""
        for name in names:
            if (field := getattr(value, name)) and field != default_of.get(name):
                yield kind, name
                yield from fields_in(field)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from fields_in(item)


def choose_samples():
    covered = set()

    def is_new(value):
        before = len(covered)
        covered.update(fields_in(value))
        return len(covered) > before

    logs = (log for share, workload in WORKLOADS for log in logs_of(workload, share, Random(0)))
    for log in sorted(logs, key=len):
        snapshots = {
            index: [msgspec.Raw(gzip.decompress(body)) for body in bodies]
            for index, bodies, _ in at_markers(log)
            if is_new(unpack(log[index].header, bodies))
        }
        if is_new(log) or snapshots:
            yield Sample([(it.header, msgspec.Raw(encode(it.events))) for it in log], snapshots)


def write_samples(file):
    samples = list(choose_samples())
    file.write_bytes(gzip.compress(encode(samples), mtime=0))
    return samples


def read_samples(file):
    return msgspec.json.decode(gzip.decompress(file.read_bytes()), type=list[Sample])
