"""`pools`: named limits on how many steps run at once."""

from collections.abc import Collection
from typing import Annotated

from onward.definitions.fields import Integer, Name, between
from onward.errors import did_you_mean

PoolSizes = dict[Name, Annotated[Integer, between(1, 1024)]]


def unknown_pool(name: str, known: Collection[str]) -> str:
    hint = did_you_mean(name, known) or f"; add pools: {{{name}: 1}} to onward.yaml"
    return f"unknown pool '{name}'{hint}"
