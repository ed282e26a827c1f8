"""Saving every page of a list in one JSON Lines artifact, from where an earlier attempt stopped."""

import hashlib
import json
from contextlib import closing
from typing import Any

from onward.actions.http import replies
from onward.actions.http.client import Call, Client
from onward.actions.http.next_page import PageWalk, restored, stored
from onward.actions.http.resumable_file import ResumableFile
from onward.errors import StepFailed


def paginate(client: Client, first: Call, paging: PageWalk, identity: Any) -> dict[str, Any]:
    with closing(ResumableFile([identity, paging._replace(max_pages=0)])) as partial:
        place = partial.place or {"pages": 0, "rows": 0, "digest": None}
        if partial.place:
            print(f"Going on from page {place['pages'] + 1:,}, with {place['rows']:,} rows")
            position = restored(place["position"], first.url)
        else:
            position = paging.first_position(first)
        visited = set()
        while True:
            number = place["pages"] + 1
            call = _call_for(paging.call_at(first, position), number)
            summary, rows, following = _fetch(client, call, paging, position, number == 1)
            lines = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
            data = lines.encode(errors="replace")
            digest = hashlib.sha256(data).hexdigest()
            visited.add(repr(position))
            if following == position and not rows:  # how some services say that there is no more
                following = None
            if following is not None and repr(following) in visited:
                raise _endless(call, "leads back to a page that was already read")
            if paging.by == "page" and rows and digest == place["digest"]:
                raise _endless(call, "has the same rows as the page before")
            if following is not None and number >= paging.max_pages + (paging.by == "page"):
                raise StepFailed(f"paginate.maxPages: there are more than {paging.max_pages:,}")
            partial.write(data)
            place = {"pages": number, "rows": place["rows"] + len(rows), "digest": digest}
            if following is None:
                file = partial.finish("rows.jsonl")
                return summary | {"file": file, "count": place["rows"], "pages": number}
            partial.commit(place | {"position": stored(following, first.url)})
            position = following


def _call_for(call: Call, number: int) -> Call:
    if number == 1:
        return call
    # Under one key, a service that removes duplicates would answer with the first page again.
    return call._replace(name=f"page {number:,} of {call.name}", key=f"{call.key}-page-{number}")


def _fetch(
    client: Client, call: Call, paging: PageWalk, position: Any, is_first: bool
) -> tuple[dict[str, Any], list[Any], Any]:
    with client.send(call) as reply:
        summary = replies.summary(reply)
        if reply.status_code == 204 or not reply.is_success:
            return summary, [], None
        body = replies.json_body(reply, call.name)
    following = paging.after(position, body, reply.url, reply.headers.get("Link", ""), is_first)
    return summary, paging.rows_in(body), following


def _endless(call: Call, why: str) -> StepFailed:
    return replies.bad_reply(f"paginate: {call.name} {why}; check 'param' and 'next'")
