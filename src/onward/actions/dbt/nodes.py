"""One `dbt build`, `test` or `source freshness`, with a result of its own for each asset."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onward.actions.dbt.process import Dbt, Event, answered, one_line, tell, tells_of_missing

End = dict[str, Any]

_GOOD = ("success", "pass", "warn", "no-op")
_NOT_FAILED = (*_GOOD, "skipped")
_HASH = re.compile(r"\.[0-9a-f]{10}$")
_NAMED_TESTS = 5
_KEPT_LINES = 200


def run(parts: Sequence[Mapping[str, Any]]) -> None:
    verb = min((part["verb"] for part in parts), key=lambda verb: verb == "test")
    selectors = dict.fromkeys(selector for part in parts for selector in part["select"])
    words = [*verb.split(), "--select", *selectors, "--no-fail-fast"]
    if verb in ("build", "test"):
        # `buildable` leaves out the tests that also read a node which may not be built yet.
        words += ["--indirect-selection", "buildable"]
    dbt, tracker = Dbt(parts[0]["dbt"], words, {}), Tracker(parts, tell)
    for event in dbt.events():
        tracker.take(event)
    tracker.finish(dbt.code, dbt.complaint, dbt.said)


@dataclass(eq=False)
class _Part:
    index: int
    is_sync: bool
    nodes: Sequence[str]
    after: Sequence[str]
    reads_others: bool
    running: int = 0
    results: dict[str, tuple[str, str]] = field(default_factory=dict)  # by node: status, message
    lines: list[str] = field(default_factory=list)

    def having(self, *statuses: str) -> list[str]:
        return [node for node, (status, _) in self.results.items() if status in statuses]

    @property
    def failures(self) -> list[str]:
        return [n for n, (status, _) in self.results.items() if status not in _NOT_FAILED]


class Tracker:
    """Follows dbt's events, and ends each part as soon as its nodes are done.

    The last part ends only with dbt, so that its database is free by then. If there are syncs, it
    is one of them, and answers for the hooks that end the run.
    """

    def __init__(self, parts: Sequence[Mapping[str, Any]], tell: Callable[..., None]) -> None:
        self._tell = tell
        self._open = {
            _Part(
                index,
                part["verb"] in ("build", "run"),
                part["nodes"],
                part.get("after", ()),
                part.get("reads_others", False),
            ): None
            for index, part in enumerate(parts)
        }
        has_syncs = any(part.is_sync for part in self._open)
        self._may_be_last = {part for part in self._open if part.is_sync == has_syncs}
        self._by_node: dict[str, list[_Part]] = defaultdict(list)
        for part in self._open:
            for node in part.nodes or [""]:  # with none, it takes whatever its selector picks
                self._by_node[node].append(part)
        self._unbuilt = {node for part in self._open if part.is_sync for node in part.nodes}
        self._depth = Counter[str]()  # by node: its starts, less its ends
        self._period_errors: dict[str, str] = {}  # by node: the first error of its periods
        self._has_failure = self._has_failed_hook = False
        for part in self._open:
            above = [p.index for node in part.after for p in self._by_node[node] if p.is_sync]
            if above:
                tell(part.index, after=above)

    def take(self, event: Event) -> None:
        result = event.data.get("run_result", {}) if event.name == "NodeFinished" else None
        self._has_failed_hook |= event.name == "LogHookEndLine" and event.data["status"] == "error"
        if event.is_general or self._is_of_a_period(event):
            return
        if result is not None:
            self._has_failure |= result["status"] not in _NOT_FAILED
            self._unbuilt -= {event.node} if result["status"] in _GOOD else set()
        for part in filter(self._open.__contains__, self._by_node[event.node] + self._by_node[""]):
            if event.name == "NodeStart":
                part.running += 1
                self._tell(part.index, is_busy=True)
            elif result is not None:
                said = (result.get("message"), self._period_errors.get(event.node))
                self._take_result(part, event.node, result["status"], ": ".join(filter(None, said)))
            elif event.level != "debug" and event.node not in part.results:
                self._log(part, event.message)

    def finish(self, code: int, complaint: str, said: str) -> None:
        """Ends the parts that are left, now that dbt has."""
        has_culprit = any(part.running for part in self._open)
        is_broken = self._has_failed_hook or code not in (0, 1) or (code and not self._has_failure)
        ends: dict[_Part, End] = {}
        for part in self._open:
            is_done = bool(part.results) and len(part.results) >= len(part.nodes)
            is_explained = self._has_failure or not part.having("skipped")
            is_waiting = not part.running and (has_culprit or self._unbuilt & set(part.after))
            if is_done and is_explained and not (is_broken and part.is_sync and not part.failures):
                ends[part] = self._verdict(part)
            elif is_waiting or (self._unbuilt and not part.is_sync):
                ends[part] = _left_out("dbt ended before it")
            else:
                self._log(part, said.rstrip())
                is_unknown = not (is_broken or part.running)
                why = "dbt found nothing that its selector picks" if is_unknown else complaint
                ends[part] = _failed(why) if part.is_sync else _unanswered(part, why)
        syncs = [part for part in ends if part.is_sync]
        if self._has_failed_hook and syncs and _failed(complaint) not in ends.values():
            last = next((part for part in syncs if part.failures), syncs[-1])
            own = f"{ends[last]['error']}; and " if last.failures else ""
            self._log(last, said.rstrip())
            ends[last] = _failed(own + complaint)
        for part, end in ends.items():
            self._end(part, end)

    def _is_of_a_period(self, event: Event) -> bool:
        """Within a microbatch model, dbt starts and ends that same node once for each period."""
        is_start, is_end = event.name == "NodeStart", event.name == "NodeFinished"
        is_inner = self._depth[event.node] + is_start > 1
        self._depth[event.node] += is_start - is_end
        result = event.data.get("run_result", {})
        error = result.get("message") if result.get("status") == "error" else event.data.get("exc")
        if is_inner and error:
            self._period_errors.setdefault(event.node, error)
        return is_inner and (is_start or is_end)

    def _take_result(self, part: _Part, node: str, status: str, message: str) -> None:
        part.running, part.results[node] = max(0, part.running - 1), (status, message)
        if message and status not in ("success", "pass"):
            self._log(part, message.strip())
        if not part.running:
            self._tell(part.index, is_busy=False)
        # A hook that has failed is explained only at the end, and so is a skip with no cause.
        is_clear = not self._has_failed_hook and (self._has_failure or not part.having("skipped"))
        if len(part.results) == len(part.nodes) and is_clear and self._may_be_last != {part}:
            self._end(part, self._verdict(part))

    def _verdict(self, part: _Part) -> End:
        failures, name = part.failures, _name_of
        if part.is_sync and failures:
            status, message = part.results[failures[0]]
            is_test = failures[0].startswith("unit_test.")
            what = f"its unit test {name(failures[0])} failed: " if is_test else ""
            return _failed(what + one_line(message or status))
        if part.having("skipped") and not failures:
            return _left_out("dbt skipped it after a failure above it")
        if part.is_sync:
            return {"outcome": "completed", "output": '""'}
        # A test that reads other assets may break for want of those, which no sync here mends.
        # Any other error must stay a drift, or the mended model would never be built.
        lacking = [n for n in part.having("error") if tells_of_missing(part.results[n][1])]
        if broken := part.having("runtime error") + lacking * part.reads_others:
            return _unanswered(part, f"{name(broken[0])}: {one_line(part.results[broken[0]][1])}")
        says = _summary(part)
        return answered({"holds": not failures, "says": says, "output": "\n".join(part.lines)})

    def _log(self, part: _Part, text: str) -> None:
        if part.is_sync:
            self._tell(part.index, log=f"{text}\n")
        else:
            part.lines = [*part.lines[-_KEPT_LINES:], text[:2000]]

    def _end(self, part: _Part, end: End) -> None:
        del self._open[part]
        self._may_be_last.discard(part)
        self._tell(part.index, end=end)


def _summary(part: _Part) -> str:
    if part.nodes[0].startswith("source."):
        return "it is older than its error_after" if part.failures else "it is fresh"
    said = []
    for nodes, verb in ((part.failures, "failed"), (part.having("warn"), "warned")):
        more = f" and {len(nodes) - _NAMED_TESTS} more" if nodes[_NAMED_TESTS:] else ""
        said += [f"{', '.join(map(_name_of, nodes[:_NAMED_TESTS]))}{more} {verb}"] * bool(nodes)
    return ", and ".join(said) or f"{len(part.nodes)} passed"


def _name_of(node: str) -> str:
    """An id is the kind, the package and the name. That of a generic test ends in a hash."""
    kind, _, name = node.split(".", 2)
    return _HASH.sub("", name) if kind == "test" else name.partition(".")[2] or name


def _failed(why: str) -> End:
    return {"outcome": "failed", "error": why}


def _left_out(why: str) -> End:
    return {"outcome": "stopped", "error": f"was left out, as {why}", "is_left_out": True}


def _unanswered(part: _Part, why: str) -> End:
    return answered({"error": why, "output": "\n".join(part.lines)})
