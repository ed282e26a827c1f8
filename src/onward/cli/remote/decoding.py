"""Making views from the JSON that `to_json` gives."""

import dataclasses
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from onward.errors import Refused
from onward.project.views import View, camel

V = TypeVar("V", bound=View)


def view_from(kind: type[V], data: Any) -> V:
    """Passes over the fields that it does not know, since a newer server may have more."""
    try:
        view: V = _decoded(kind, data)
    except (TypeError, ValueError) as error:
        why = f"the server's reply is not understood ({error})"
        raise Refused(f"{why}; is it of an older release than this command?") from None
    return view


def _decoded(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    if get_origin(kind) is UnionType:
        return _decoded(get_args(kind)[0], data)
    if get_origin(kind) is tuple:
        return tuple(_decoded(get_args(kind)[0], item) for item in data)
    if kind is datetime:
        return datetime.fromisoformat(data)
    if dataclasses.is_dataclass(kind) and callable(kind):
        return kind(**{n: _decoded(of, data[key]) for n, key, of in _fields(kind) if key in data})
    return data


@cache
def _fields(kind: Any) -> list[tuple[str, str, Any]]:
    types = get_type_hints(kind)
    return [(one.name, camel(one.name), types[one.name]) for one in dataclasses.fields(kind)]
