"""Progress as plain lines, one for each change."""

from collections import Counter

from onward.cli.output import local_time, one_line, say, took
from onward.cli.progress.loops import MAX_ITEMS_TOLD, is_item, loop_of
from onward.project.views import AuditEvent, Execution, Step


def describe(step: Step) -> str:
    notes = [took(step.started_at, step.finished_at, "")]
    notes.append(f"attempt {step.attempts}" if step.attempts > 1 else "")
    if step.status in ("PENDING", "RUNNING") and step.message and not step.is_group:
        notes.append(step.message)
    elif step.status == "PENDING" and step.due_at:
        runs = "failed, and runs again" if step.error else "runs"
        notes.append(f"{runs} at {local_time(step.due_at)[11:]}")
    if step.undone_at:
        notes.append("undone")
    if step.status == "RUNNING" and step.type in ("wait", "event") and step.due_at:
        notes.append(f"until {local_time(step.due_at)}")
    if step.item_count:
        notes.append(step.message or f"{step.item_count:,} item{'s' * (step.item_count > 1)}")
    if step.call_count and step.finished_at:
        notes.append(f"{step.call_count:,} call{'s' * (step.call_count > 1)}")
    notes.append(one_line(step.error or ""))
    return (
        f"{step.status.partition('_')[0]:<11} {step.id}  {', '.join(filter(None, notes))}".rstrip()
    )


def _when(step: Step) -> tuple[float, int]:
    """A module starts before the steps inside it, and ends after them."""
    at, depth = step.finished_at or step.started_at, step.id.count("/") + step.id.count("[")
    return at.timestamp() if at else 0, -depth if step.finished_at else depth


def _standing(step: Step) -> tuple[object, ...]:
    return step.status, step.attempts, step.awaited_pool


def _has_ended(step: Step | None) -> bool:
    return step is not None and step.finished_at is not None


def _is_worth_a_count(group: Step, before: int, ended: int, items: int) -> bool:
    """A loop is counted at each tenth. A flow has no known end, so it is at each doubling."""
    if group.call_count is not None:
        return ended.bit_length() > before.bit_length()
    return before * 10 // items < ended * 10 // items < 10


def say_event(event: AuditEvent) -> None:
    about, message = event.asset or event.execution or "-", one_line(event.message, 2000)
    say(f"{local_time(event.at)}  {about}  {event.type}  {message}")


class Progress:
    def __init__(self) -> None:
        self._shown: dict[str, Step] = {}
        self._resumes: int | None = None
        self._items = Counter[str | None]()  # this and the next two are by outermost loop or flow
        self._ended = Counter[str | None]()
        self._told = Counter[str | None]()

    def update(self, execution: Execution) -> None:
        if self._resumes is None:
            self.line(f"Execution {execution.id} of {execution.workflow}")
        elif execution.auto_resumes > self._resumes:
            self.line(f"Resumed after an interruption ({execution.auto_resumes} so far)")
        self._resumes = execution.auto_resumes
        changed = [(step, self._shown.get(step.id)) for step in self._changed(execution)]
        self._shown |= {step.id: step for step, _ in changed}
        ended_before = self._ended.copy()
        for step, before in (pair for pair in changed if is_item(pair[0].id)):
            self._items[loop_of(step.id, self._shown)] += before is None
            self._ended[loop_of(step.id, self._shown)] += _has_ended(step) - _has_ended(before)
        for step, before in sorted(changed, key=lambda pair: _when(pair[0])):
            if not (before and _standing(before) == _standing(step)) and self.is_news(step):
                self._tell(step)
        for loop, items in self._items.items():
            if loop and items > MAX_ITEMS_TOLD:
                group, ended = self._shown[loop], self._ended[loop]
                if _is_worth_a_count(group, ended_before[loop], ended, items):
                    self.count(group, ended, items)

    def _tell(self, step: Step) -> None:
        """Prints a step's news or, in a long loop, only the first few things that go wrong."""
        if self._items[loop := loop_of(step.id, self._shown)] > MAX_ITEMS_TOLD:
            if step.is_group or not (step.error or step.status == "AWAITING_APPROVAL"):
                return
            self._told[loop] += 1
            if self._told[loop] == MAX_ITEMS_TOLD + 1:
                what = "calls" if self._shown[loop or ""].call_count else "items"
                self.line(f"  More {what} of {loop} need attention; `onward show --all` lists them")
            if self._told[loop] > MAX_ITEMS_TOLD:
                return
        self.line(f"  {describe(step)}", step.status)

    def count(self, loop: Step, ended: int, items: int) -> None:
        if loop.status == "RUNNING":
            what = f"of {items:,} items" if loop.call_count is None else "calls"
            self.line(f"  RUNNING     {loop.id}  {ended:,} {what} have ended")

    def _changed(self, execution: Execution) -> list[Step]:
        return [step for step in execution.steps if step is not self._shown.get(step.id)]

    def is_news(self, step: Step) -> bool:
        return bool(step.error is not None or step.awaited_pool) or step.status != "PENDING"

    def line(self, text: str, status: str = "") -> None:
        say(text)

    def pause(self) -> None:
        """Leaves the screen to others until the next update."""
