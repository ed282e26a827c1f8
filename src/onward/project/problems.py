"""The error of an invalid definition, which every command has to know."""

from onward.definitions.problems import InvalidDefinition

__all__ = ["InvalidDefinition"]
