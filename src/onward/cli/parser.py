"""Reading a command's arguments, as the signature of its function describes them.

`argparse` only writes the help. It reads some of the released spellings otherwise, or not at all.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Union, get_args, get_origin

from onward.errors import Refused, did_you_mean

if TYPE_CHECKING:
    from argparse import ArgumentParser

Command = Callable[..., int | None]
HELP, VERSION = ("-h", "--help"), "--version"
_OF_ALL = (*HELP, VERSION)

_FLAG_VALUES = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_FLAG_VALUES |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf)")


class Parameter(NamedTuple):
    """What the annotation of a command's parameter says beside its type."""

    help: str
    names: tuple[str, ...] = ()  # of an option; by default, the parameter's own
    show_default: bool = False


class Argument(NamedTuple):
    name: str
    options: tuple[str, ...]  # none, if it goes by position
    type: Any
    is_required: bool
    is_repeated: bool
    help: str

    def __str__(self) -> str:
        return self.options[0] if self.options else self.name.upper()

    def value_of(self, text: str) -> Any:
        if choices := get_args(self.type):
            if text not in choices:
                raise Refused(f"{self} cannot be {text!r}{did_you_mean(text, choices)}")
            return text
        try:
            if self.type is int:
                return int(text, 0) if re.match("(?i)0[xob]", text) else round(float(text))
            return _FLAG_VALUES[text.lower()] if self.type is bool else self.type(text)
        except (KeyError, ValueError, OverflowError):
            expected = "true or false" if self.type is bool else "a whole number"
            raise Refused(f"{self} is {expected}, not {text!r}") from None


def arguments_of(command: Command) -> Iterator[Argument]:
    for name, parameter in inspect.signature(command).parameters.items():
        kind, about = get_args(parameter.annotation)
        kind = get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind
        is_list, takes_rest = get_origin(kind) is list, parameter.kind is parameter.VAR_POSITIONAL
        is_option = parameter.kind is parameter.KEYWORD_ONLY
        yield Argument(
            name,
            (about.names or (f"--{name.replace('_', '-')}",)) if is_option else (),
            get_args(kind)[0] if is_list else kind,
            is_required=parameter.default is parameter.empty and not takes_rest,
            is_repeated=is_list or takes_rest,
            help=about.help + f" The default is {parameter.default}." * about.show_default,
        )


def call(
    command: Command,
    name: str,
    words: list[str],
    hint: str = "",
    check: Callable[[str, Collection[str]], None] | None = None,
) -> int:
    """Runs the command, and returns its exit code. `hint` follows any word that is not known.

    `check` first gets its name and those of the options that were given, and may refuse.
    """
    arguments = list(arguments_of(command))
    options = {option: one for one in arguments for option in one.options}
    places = [one for one in arguments if not one.options]
    given, by_position = dict[str, Any](), list[Any]()
    for option, text in _pairs(words, options, hint):
        if option in _OF_ALL:
            return print_version() if option == VERSION else _print_help(command, name)
        if option:
            value = (one := options[option]).value_of(text)
            if one.name in given and not one.is_repeated:
                raise Refused(f"{one} is given twice")
            given[one.name] = [*given.get(one.name, ()), value] if one.is_repeated else value
        elif places:
            by_position.append(
                (places[0] if places[0].is_repeated else places.pop(0)).value_of(text)
            )
        else:
            raise Refused(f"unexpected argument {text!r}{hint}")
    for one in (*places, *options.values()):
        if one.is_required and one.name not in given:
            raise Refused(f"{one} is missing; see `onward {name} --help`")
    if check:
        check(name, given)
    return command(*by_position, **given) or 0


def describe(parser: "ArgumentParser", command: Command) -> None:
    """Tells `argparse` of the command's arguments, for its help and for a shell's completions."""
    for one in arguments_of(command):
        settings: dict[str, Any] = {"help": one.help}
        if one.type is bool:
            settings["action"] = "store_true"
        elif get_origin(one.type) is Literal:
            settings["choices"] = get_args(one.type)
        else:
            settings["metavar"] = one.name.upper()
        if one.options:
            settings["required"] = one.is_required
        elif not one.is_required:
            settings["nargs"] = "*" if one.is_repeated else "?"
        action = parser.add_argument(*one.options or [one.name], **settings)
        if one.type is Path:
            vars(action)["complete"] = {"bash": "_shtab_compgen_files", "zsh": "_files"}


def print_version() -> int:
    from importlib.metadata import version

    print(version("onward"))
    return 0


def _print_help(command: Command, name: str) -> int:
    from argparse import ArgumentParser

    describe(parser := ArgumentParser(f"onward {name}", description=command.__doc__), command)
    parser.print_help()
    return 0


def _pairs(words: list[str], known: dict[str, Argument], hint: str) -> Iterator[tuple[str, str]]:
    """Yields each option with its text, and each other word with no option."""
    rest = iter(words)
    for word in rest:
        option, has_text, text = word.partition("=")
        if word == "--":
            yield from (("", word) for word in rest)
        elif not _is_option(word):
            yield "", word
        elif (option := option.replace("_", "-")) not in (*known, *_OF_ALL):
            raise Refused(f"unknown option {option}{did_you_mean(option, known)}{hint}")
        elif has_text or option in _OF_ALL or known[option].type is bool:
            yield option, text if has_text else "true"
        elif _is_option(text := next(rest, "--")):
            raise Refused(f"{option} needs a value; one that begins with - goes after an =")
        else:
            yield option, text


def _is_option(word: str) -> bool:
    return word.startswith("-") and not _NEGATIVE_NUMBER.match(word)
