"""The errors of definitions that are invalid or cannot be read, which front ends have to know."""

from onward.definitions.problems import InvalidDefinition, Unreadable

__all__ = ["InvalidDefinition", "Unreadable"]
