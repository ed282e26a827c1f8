"""Which commands there are. Only the one that is called is imported, since that takes time."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from onward.cli.parser import Command, describe

if TYPE_CHECKING:
    from argparse import ArgumentParser

PURPOSE = "Runs workflows, picks up after any crash, and never repeats a side effect by itself."

# Each group's title, and its functions in `commands`. A function's first word names its command.
_COMMANDS = {
    "Run": "run.run run.serve run.recover run.worker",
    "Schedule": (
        "schedules.workflows schedules.backfill schedules.pause schedules.unpause schedules.pools"
    ),
    "Step in": (
        "step_in.retry step_in.resolve step_in.approve step_in.reject step_in.send step_in.cancel"
        " step_in.dismiss"
    ),
    "Look": "inspect.list_executions inspect.show inspect.logs inspect.audit inspect.inbox",
    "Rehearse": "drill.explain drill.drill",
    "Look after": "admin.prune admin.backup admin.restore",
    "Set up": "author.demo author.init author.validate author.schema author.completion",
}

_NAMES = {"reset_clock": "reset-clock"}

_FAMILIES = {
    "assets": ("Run", "Keep data assets Ready.", "assets.COMMANDS"),
    "ledger": ("Look after", "Make, copy or confirm a ledger.", "admin.LEDGER"),
    "users": ("Look after", "Say who may sign in to the console.", "admin.USERS"),
    "tokens": ("Look after", "Say which programs may use the HTTP API.", "admin.TOKENS"),
}

# With ONWARD_SERVER, a command that is in neither of these is refused.
THROUGH_A_SERVER = (
    *("run", "list", "show", "logs", "audit", "inbox"),
    *("workflows", "backfill", "pause", "unpause", "pools"),
    *("retry", "resolve", "approve", "reject", "send", "cancel", "dismiss"),
    *(f"assets {word}" for word in ("status", "show", "evaluate", "sync", "halt", "resume")),
)
ALWAYS_HERE = (
    *("serve", "worker", "explain", "drill"),
    *("demo", "init", "validate", "schema", "completion"),
)


def names() -> list[str]:
    return [*(_name(path) for paths in _COMMANDS.values() for path in paths.split()), *_FAMILIES]


def find(name: str) -> Command | dict[str, Command] | None:
    """Returns the command with that name, or the members of that family."""
    if name in _FAMILIES:
        return {_name(member.__name__): member for member in _load(_FAMILIES[name][2])}
    paths = (path for paths in _COMMANDS.values() for path in paths.split())
    return next((_load(path) for path in paths if _name(path) == name), None)


def purposes() -> Iterator[tuple[str, dict[str, str]]]:
    """Yields the title of each group, with what each command in it does."""
    for title, paths in _COMMANDS.items():
        commands = {_name(path): _load(path).__doc__ for path in paths.split()}
        families = {name: about for name, (its, about, _) in _FAMILIES.items() if its == title}
        yield title, commands | families


def whole_parser() -> "ArgumentParser":
    """Describes all commands at once, from which a shell's completions are made."""
    from argparse import ArgumentParser

    root = ArgumentParser("onward")
    commands = root.add_subparsers()
    for name, purpose in (pair for _, group in purposes() for pair in group.items()):
        parser = commands.add_parser(name, help=purpose)
        if isinstance(found := find(name), dict):
            members = parser.add_subparsers()
            for word, member in found.items():
                describe(members.add_parser(word, help=member.__doc__), member)
        elif found:
            describe(parser, found)
    return root


def _name(path: str) -> str:
    function = path.rpartition(".")[2]
    return _NAMES.get(function) or function.partition("_")[0]


def _load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"onward.cli.commands.{module}"), name)
