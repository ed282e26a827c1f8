"""Saving every page of a list in one JSON Lines artifact, from where an earlier attempt stopped."""

import hashlib
import json
from typing import Any

from onward.actions.http import replies
from onward.actions.http.client import Call, Client
from onward.actions.http.condition import require_no_errors
from onward.actions.http.next_page import PageWalk, restored, stored
from onward.actions.http.page_rows import require_none_counted, rows_in
from onward.actions.http.resumable_file import ResumableFile
from onward.definitions.steps.page_params import counts_rows
from onward.errors import StepFailed


def paginate(client: Client, first: Call, paging: PageWalk, identity: Any) -> dict[str, Any]:
    with ResumableFile([identity, paging._replace(max_pages=0)]) as partial:
        place = partial.place or {"pages": 0, "rows": 0, "digest": None}
        if partial.place:
            print(f"Going on from page {place['pages'] + 1:,}, with {place['rows']:,} rows")
            position = restored(place["position"], first.url)
        else:
            position = paging.first_position(first)
        visited = set()
        may_be_offset = paging.by == "page" and counts_rows(paging.param)
        while True:
            number = place["pages"] + 1
            call = _call_for(paging.call_at(first, position), number)
            summary, rows, following = _fetch(client, call, paging, position, place)
            lines = [
                f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="replace") for row in rows
            ]
            digest = _digest(lines)
            visited.add(repr(position))
            if following == position and not rows:  # how some services say that there is no more
                following = None
            if following is not None and repr(following) in visited:
                raise _endless(call, "leads back to a page that was already read")
            if paging.is_numbered and rows and digest == place["digest"]:
                raise _endless(call, "has the same rows as the page before")
            # The count and the digest of the rows of the page before, less its first.
            tail = place.get("tail")
            if may_be_offset and tail and _digest(lines[: tail[0]]) == tail[1]:
                raise replies.bad_reply(
                    f"paginate: {call.name} is the page before, moved on by one row; "
                    f"since '{paging.param}' counts rows, write by: offset"
                )
            if following is not None and number >= paging.max_pages + paging.is_numbered:
                raise StepFailed(f"paginate.maxPages: there are more than {paging.max_pages:,}")
            partial.write(b"".join(lines))
            place = {"pages": number, "rows": place["rows"] + len(rows), "digest": digest}
            if may_be_offset and len(lines) > 1:
                place["tail"] = [len(lines) - 1, _digest(lines[1:])]
            if following is None:
                file = partial.finish("rows.jsonl")
                return summary | {"file": file, "count": place["rows"], "pages": number}
            partial.commit(place | {"position": stored(following, first.url)})
            position = following


def _digest(lines: list[bytes]) -> str:
    return hashlib.sha256(b"".join(lines)).hexdigest()


def _call_for(call: Call, number: int) -> Call:
    if number == 1:
        return call
    # Under one key, a service that removes duplicates would answer with the first page again.
    return call._replace(name=f"page {number:,} of {call.name}", key=f"{call.key}-page-{number}")


def _fetch(
    client: Client, call: Call, paging: PageWalk, position: Any, place: dict[str, Any]
) -> tuple[dict[str, Any], list[Any], Any]:
    with client.send(call) as reply:
        summary = replies.summary(reply)
        if reply.status_code == 204 or not reply.is_success:
            return summary, [], None
        body = replies.json_body(reply, call.name)
    if call.condition:
        call.condition.require(summary | {"body": body}, call.name)
    else:
        require_no_errors(body, paging.rows, call.name)
    try:
        is_trusted = bool(call.condition and "reply" in call.condition.expression and place["rows"])
        rows = rows_in(body, paging.rows, paging.next, may_be_absent=is_trusted)
        if paging.is_numbered:
            following = paging.number_after(position, len(rows))
        else:
            links = reply.headers.get("Link", "")
            following = paging.after(position, body, reply.url, links, place["pages"] == 0)
        if following is None:
            paging.require_last(body)
            if not place["rows"] and not rows:
                require_none_counted(body, paging.rows)
    except StepFailed as error:
        raise replies.bad_reply(f"{error} ({call.name} answered {replies.quoted(body)})") from None
    return summary, rows, following


def _endless(call: Call, why: str) -> StepFailed:
    return replies.bad_reply(f"paginate: {call.name} {why}; check 'param' and 'next'")
