"""Reads the string under each field of a section of the configuration, which Python itself discards."""

import ast
import inspect
from functools import cache
from itertools import pairwise

import msgspec


@cache
def meanings(section: type[msgspec.Struct]) -> dict[str, str]:
    """By the key as it is written in YAML, in Markdown, on one line."""
    found = {}
    for owner in reversed(section.__mro__):
        if not owner.__module__.startswith("berth_"):
            continue
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split())
    return {it.encode_name: found[it.name] for it in msgspec.structs.fields(section) if it.name in found}
