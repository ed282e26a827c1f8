"""The promises, judged from what processes did and what was committed, never from the rules."""

from collections import Counter, defaultdict
from functools import cache

from onward.definitions.workflows.calls import tree_of
from onward.definitions.workflows.model import parse_workflow
from onward.definitions.workflows.paths import is_within
from torture.simulator.new_keys import NewKeys
from torture.simulator.projects import CALLS, NOTE, TURN
from torture.verdict import hold

UNDO = "@undo/"
_EVENTS = {
    (None, s): f"execution.{s.lower()}" for s in ("INTERRUPTED", "COMPLETED", "FAILED", "CANCELLED")
}
_EVENTS["INTERRUPTED", "RUNNING"] = "execution.auto_resume"


@cache
def _call(name):
    tree = tree_of({"name": "call", "steps": [{**CALLS.get(name, TURN), "id": name}]})
    return parse_workflow(tree, []).steps[0]


class Witness:
    """A step is a pair: its execution's id, and its path."""

    def __init__(self, plan, modules):
        self._plan, self._modules = plan, {**plan.definition.workflows, **modules}
        self.arguments = {}  # of each attempt of a flow's call
        self.unsettled = set()  # the unmarked steps of which only a verify or a person can tell
        self.suspect = set()  # may have had an effect that nobody has allowed again
        self.effects = set()  # the idempotency keys that have had one
        self.had_effect = set()  # the steps that ever have
        self.keys, self.ended_at = {}, {}  # of each step's latest attempt
        self.results = {}  # of completed steps, until they are reset
        self.lost = set()  # the attempts that were given up while their host was out of reach
        self.is_forcing = self.is_renewing = self.has_gone_back = False
        self._new_keys = NewKeys()
        self._committed = set()
        self._cancelled = set()
        self._processes = set()
        self._last_keys = {}
        self._may_be_new_work = set()  # handlers, if a person's request gives them a new key
        self._crashed, self._counted = set(), Counter()
        self._forgotten = set()  # suspects from before the ledger last went back
        self.undone = {}  # steps whose undo has had its effect, each with the key that it had
        self._spent_keys = set()

    def note_backup(self):
        return set(self._cancelled), set(self._crashed), self._counted.copy()

    def on_going_back(self, noted):
        """What the steps did still counts, though their results and the requests since are lost."""
        self._cancelled, self._crashed, self._counted = noted
        self._forgotten, self.has_gone_back = set(self.suspect), True
        self.results.clear()
        self.keys.clear()
        self._spent_keys.clear()
        self.unsettled.clear()
        self._new_keys = NewKeys()
        self.ended_at.clear()

    def node(self, path):
        """Without items, a plan has one node for a loop and all that is inside it."""
        steps = self.steps_to(path)
        steps = [steps[-1].undo_step] if path.startswith(UNDO) else steps
        marks = {step.idempotent for step in steps}
        return True in marks and False not in marks, steps[-1].verify

    def steps_to(self, path):
        """Returns the step as its file has it, after the modules around it."""
        workflow, steps = self._plan.workflow, []
        for part in path.removeprefix(UNDO).split("/"):
            name = part.partition("[")[0]
            steps += (
                [s for _, s in workflow.placed() if s.id == name] if workflow else [_call(name)]
            )
            workflow = self._modules.get(getattr(steps[-1], "module", None))
        return steps

    def on_bad_end(self, launch, is_cut_short):
        """A plain failure counts only if it came after the effect, and a verify would say so."""
        is_marked, verify = self.node(launch.step)
        if not is_marked and (is_cut_short or (verify and launch.idempotency_key in self.effects)):
            self.unsettled.add((launch.execution, launch.step))

    def on_lost(self, step, attempt):
        """A result that lies on a host out of reach is none until its receipt comes."""
        self.lost.add(attempt)
        self.results.pop(step, None)

    def on_telling(self, id, call):
        is_open = any(its == id and is_within(path, call) for its, path in self.unsettled)
        hold(not is_open, "a flow was told of a call in doubt")

    def on_effect(self, launch):
        self.effects.add(launch.idempotency_key)
        self.had_effect.add((launch.execution, launch.step))
        if launch.step.startswith(UNDO):
            step = launch.execution, launch.step.removeprefix(UNDO)
            self.undone[step] = self.keys.get(step)

    def may_be_excused(self, path):
        return any(
            one.continue_on_failure_ or one.type in ("flow", "agent") for one in self.steps_to(path)
        )

    def on_start(self, launch, running, now):
        step = launch.execution, launch.step
        hold((launch.mark, launch.number.stored) in self._committed, "launched before its commit")
        hold(all(other.mark != launch.mark for other in running), "3: two attempts at once")
        if launch.step == NOTE:
            return
        if launch.asset:
            hold(all(o.asset != launch.asset or o.is_check for o in running), "3: two syncs")
        elif launch.is_question:
            hold(self.keys.get(step) in (None, launch.idempotency_key), "asked with another key")
            is_early = now < self.ended_at.get(step, 0) + self.node(launch.step)[1].settle - 1e-6
            hold(not is_early, "asked before it had settled")
        else:
            if launch.job.call:
                self.arguments[launch.attempt] = launch.job.arguments
            self.keys[step] = key = launch.idempotency_key
            if step in self._may_be_new_work and key != self._last_keys.get(step):
                self.suspect.discard(step)
            self._last_keys[step] = key
            self._may_be_new_work.discard(step)
            is_safe = self.node(launch.step)[0] or step not in self.suspect
            if launch.step.startswith(UNDO):
                hold(is_safe and step not in self.results, "an undo was repeated")
            hold(step not in self.results, "1: a completed step ran again")
            hold(is_safe, "2: an unsafe repeat")
            hold(key not in self._spent_keys, "an undone step ran with its old key")
            self._new_keys.on_start(step, key)
            self.suspect.add(step)

    def on_commit(self, rows):
        by_execution = defaultdict(lambda: defaultdict(list))
        for kind, id, *rest in rows:
            by_execution[id][kind].append(rest)
        for id, seen in by_execution.items():
            events = {type: reason for _, type, reason in seen["event"]}
            hold("internal_error" not in events.values(), "a rule broke down")
            self._check_audit(seen, events)
            for name in ("step", "attempt"):
                seen[name] = [row for row in seen[name] if row[0] != UNDO[:-1]]
            self._follow_cancel(id, seen, events)
            self._count_resumes(id, events)
            if events.get("execution.retried") == "undos_finished":  # and reset, in one commit
                undone = (path for path, type, _ in seen["event"] if type == "step.undone")
                seen["step"] += ([UNDO + path, "COMPLETED", "PENDING"] for path in undone)
            if (id or "").startswith("x"):
                self._check_dropped(id, seen["dropped"], events)
                self._follow_steps(id, seen["step"], events)
                self._follow_keys(id, seen, events)
                for path, type, reason in seen["event"]:
                    if (type, reason) == ("step.resolved", "skipped") and path.startswith(UNDO):
                        self.undone.pop((id, path.removeprefix(UNDO)), None)  # so a person says
                    if type == "step.resolved" or (type == "verify.answered" and reason[0] != "n"):
                        self.unsettled.discard((id, path))
                        # This says that its effect stands, whatever undo the ledger has forgotten.
                        self.suspect -= {(id, UNDO + path)} & self._forgotten
            if "execution.completed" in events:
                hold(all(its != id for its, _ in self.undone), "it completed on an undone step")
            if "execution.retried" in events:
                self._allow_forgotten(id, seen["step"])
            for path, mark, number in seen["attempt"]:
                self._committed.add((mark, number))
                if number > 0 and path != NOTE:
                    self.keys.pop((id, path), None)  # until it starts, which it may never do
                    self._processes.add((id, path))

    def _check_audit(self, seen, events):
        asked = {path for path, type, _ in seen["event"] if type == "verify.asked"}
        for path, _, number in seen["attempt"]:
            hold(number > 0 or path in asked, "6: a question is not audited")
        for _, old, new in seen["execution"]:
            wanted = _EVENTS.get((old, new)) or _EVENTS.get((None, new))
            hold(wanted is None or wanted in events, f"6: {old} to {new} is not audited")

    def _check_dropped(self, id, calls, events):
        """What a body asks for in the place of a call that is off the record is new work."""
        for call, *_ in calls if "execution.retried" in events else ():  # its loops are listed anew
            self.unsettled -= {s for s in self.unsettled if s[0] == id and is_within(s[1], call)}
        if "execution.retried" in events or "execution.auto_resume" in events:
            return
        stand = [path for its, path in self.suspect & self.had_effect if its == id]
        for call in (call for call, *_ in calls if call.startswith("s")):
            is_lost = any(is_within(path, call) and not self.node(path)[0] for path in stand)
            hold(not is_lost, "a call that had its effect was taken off the record")

    def _count_resumes(self, id, events):
        if cause := events.get("execution.interrupted"):
            (self._crashed.discard if cause == "engine_stopped" else self._crashed.add)(id)
        if "execution.auto_resume" in events and id in self._crashed and id.startswith("x"):
            self._counted[id] += 1
            limit = self._plan.workflow.recovery.max_auto_resume_attempts
            hold(self._counted[id] <= limit, "it resumed after more crashes than its limit")

    def _follow_cancel(self, id, seen, events):
        if "execution.retried" in events or "step.resolved" in events:
            self._cancelled.discard(id)
        if id in self._cancelled:
            hold("execution.auto_resume" not in events, "5: a cancelled execution resumed")
            for path, *_ in seen["attempt"]:
                hold(path.startswith(("finally", UNDO)), "5: a cancelled execution went on")
        if "execution.cancelled" in events or events.get("execution.ending") == "cancelled":
            self._cancelled.add(id)

    def _allow_forgotten(self, id, moves):
        """A retry also allows what the ledger has no record of, but not past a verify."""
        asked = {path for path, old, _ in moves if old == "INTERRUPTED" and self.node(path)[1]}
        allowed = {step for step in self._forgotten if step[0] == id}
        self.suspect -= {step for step in allowed if step[1] not in asked}
        self._forgotten -= allowed

    def _follow_steps(self, id, moves, events):
        is_retry, is_resolve = "execution.retried" in events, "step.resolved" in events
        starts_over = events.get("execution.auto_resume") == "RESUME_FROM_START"
        if any(path.startswith(UNDO) and old == "COMPLETED" for path, old, _ in moves):
            self._may_be_new_work |= {step for step in self.suspect if step[0] == id}
        for path, old, new in moves:
            step = id, path
            if new == "PENDING" and (is_retry or is_resolve):
                self.unsettled.discard(step)
            if old == "COMPLETED":
                hold(is_retry or is_resolve or starts_over, "1: a result was thrown away")
                self.results.pop(step, None)
                self._spent_keys.add(self.undone.pop(step, None))
            if (old, new) == ("RUNNING", "COMPLETED") and step in self._processes:
                hold(step in self.had_effect, "completed, with no effect")
            is_asked_for = is_retry or (is_resolve and not path.startswith("s"))  # or a handler
            if new == "PENDING" and is_asked_for and step in self.suspect:
                is_verified_first = self.node(path)[1] and old not in ("COMPLETED", "SKIPPED")
                if not is_verified_first:
                    self.suspect.discard(step)
        if is_retry or is_resolve:
            self._may_be_new_work |= {s for s in self.suspect if s[0] == id and s[1][0] != "s"}
        if is_retry and self.is_forcing:
            self.unsettled -= {step for step in self.unsettled if step[0] == id}
            self.suspect -= {step for step in self.suspect if step[0] == id and self._is_open(step)}

    def _follow_keys(self, id, seen, events):
        if events.get("execution.retried") == "requested" or "step.resolved" in events:
            due = [(id, path) for path, _, new in seen["step"] if new == "PENDING"]
            given_up = {step: self.keys.get(step) for step in due if self.is_renewing}
            self._new_keys.on_request(id, given_up, self.is_forcing)
        for path, _, new in seen["step"]:
            starts_over = events.get("execution.auto_resume") == "RESUME_FROM_START"
            if new in ("COMPLETED", "SKIPPED") or (starts_over and self.node(path)[0]):
                self._new_keys.forget((id, path))
        for path, type, reason in seen["event"]:
            if type == "verify.answered" and self.node(path)[0]:
                self._new_keys.on_answer((id, path), reason, self.keys.get((id, path)))

    def _is_open(self, step):
        return step not in self.results and self.node(step[1])[1]
