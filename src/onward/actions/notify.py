"""The work of a `notify` step: it sends one message to a channel or to an Apprise URL."""

import os
from pathlib import Path
from typing import Any

from onward.actions.http.urls import join_pieces
from onward.core.channels import NotSent, Unsendable, limits_of, send, size_as_sent
from onward.core.context import project_folder
from onward.core.variables import MissingVariable, conceal, expand
from onward.definitions.settings.model import read_settings
from onward.errors import Refused, StepFailed, did_you_mean

_PATIENCE_SECONDS = 300  # an attachment may be large


def run(
    channel: str | None,
    url: list[Any] | None,
    title: str | None,
    body: str | None,
    attach: list[Any],
) -> dict[str, Any]:
    field, stated = "url" if channel is None else "channel", ""
    try:
        if channel is None:
            address = join_pieces(url or [""])
        else:
            stated = _url_of(channel)
            address = expand(stated, os.environ)
        limits = limits_of(address)
    except StepFailed as error:
        raise StepFailed(str(error), is_harmless=True) from None
    except (Refused, MissingVariable, Unsendable) as error:
        raise StepFailed(f"{field}: {error}", is_harmless=True) from None
    if not body or not body.strip():
        raise StepFailed("body: it is empty", is_harmless=True)
    counted = title if title and limits.counts_title else ""
    if (size := size_as_sent(address, counted, body)) > limits.size:
        how = "escaped and with the title" if counted else "escaped"
        why = f"{how}, it has {size:,} {limits.unit}, and this channel takes {limits.size:,}"
        hint = "attach a file, or add overflow=split to its URL"
        raise StepFailed(f"body: {why}; {hint}", is_harmless=True)
    files = [
        _file(path) for entry in attach for path in (entry if type(entry) is list else [entry])
    ]
    if files and not limits.takes_files:
        print("This channel takes no attachments, so the message goes without them.")
        files = []
    try:
        send(address, title or "", body, _PATIENCE_SECONDS, files)
    except NotSent as error:
        why = conceal(str(error), [stated], os.environ)
        fate = "arrived only in part" if error.reached else "may not have arrived"
        is_sure = isinstance(error, Unsendable) or (error.is_refusal and not error.reached)
        causes = [] if is_sure else ["NoReply"]
        raise StepFailed(f"{field}: the message {fate}: {why}", causes=causes) from None
    return {"attached": [file.name for file in files]}


def _url_of(name: str) -> str:
    channels = read_settings(project_folder()).notify.by_name()
    if name not in channels:
        hint = did_you_mean(name, channels) or "; add it to notify.channels in onward.yaml"
        raise Refused(f"unknown channel '{name}'{hint}")
    return channels[name].url


def _file(path: Any) -> Path:
    if not (isinstance(path, str) and os.path.isfile(path) and os.access(path, os.R_OK)):
        why = f"attach: {path!r:.300} is not a file on this host that can be read"
        raise StepFailed(why, is_harmless=True)
    return Path(path).absolute()
