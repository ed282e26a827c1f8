"""Which commands there are. Only the one that is called is imported, since that takes time."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from cyclopts import App, Group, Parameter

# By the title of a group: functions in `commands`. A command is named by the first word of one.
_COMMANDS = {
    "Run": "run.run run.serve run.recover run.worker",
    "Step in": "run.retry run.resolve run.approve run.reject run.cancel",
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


def app_for(words: list[str]) -> App:
    """Builds the parser for the command that the words begin with or, with none, for all."""
    app = App(
        name="onward",
        help="Runs workflows, picks up after any crash, and never repeats a side effect by itself.",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False, json_list=False),
        result_action="return_value",
    )
    names = {*_FAMILIES, *(_name(path) for paths in _COMMANDS.values() for path in paths.split())}
    wanted = names.intersection(words[:1]) or names
    groups = {title: Group.create_ordered(title) for title in _COMMANDS}
    for title, paths in _COMMANDS.items():
        commands = (_load(path) for path in paths.split() if _name(path) in wanted)
        _register(app, commands, group=groups[title])
    for name, (title, purpose, members) in _FAMILIES.items():
        if name in wanted:
            family = App(name=name, help=purpose, group=groups[title])
            _register(family, _load(members))
            app.command(family)
    return app


def _name(path: str) -> str:
    function = path.rpartition(".")[2]
    return _NAMES.get(function) or function.partition("_")[0]


def _load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"onward.cli.commands.{module}"), name)


def _register(parent: App, commands: Iterable[Any], **options: Any) -> None:
    for position, command in enumerate(commands):
        parent.command(command, name=_name(command.__name__), sort_key=position, **options)


def _version() -> str:
    from importlib.metadata import version

    return version("onward")
