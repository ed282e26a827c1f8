"""Breaks each promise in a copy of the source, and expects a check to say so."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil

from torture.verdict import SKIPPED

ROOT = Path(__file__).parents[1]
SIMULATOR, KILLS = ["torture.simulator", "0", "300"], ["torture.kills", "150"]
LONG_SIMULATOR = ["torture.simulator", "0", "1000"]  # for a mishap that few histories have
POWER = ["torture.power", "60"]
FLUSHES = ["pytest", "-q", "tests/crashes/test_storage.py", "-k", "flushes"]


class Sabotage(NamedTuple):
    name: str
    check: list
    says: str
    edits: list  # each is a file, some text that it has once, and what replaces that


_NO_MARK_NEEDED = (
    "definitions/workflows/node.py",
    "self.is_process and not self.idempotent",
    "False",
)
_TOLD = "a flow was told of a call in doubt"
_NO_CONSENT = "without its workflow's consent"
_LATE = "rules/executions/late_receipts.py"
SABOTAGES = [
    Sabotage(
        "a correction sends the execution on",
        SIMULATOR,
        "a result was thrown away",
        [
            (
                "rules/executions/resolution.py",
                "        correct(state, actor, now, node, output)\n",
                "        correct(state, actor, now, node, output)\n"
                "        requeue(state, MAIN, with_new_keys=set(), with_old_keys=set())\n",
            )
        ],
    ),
    Sabotage(
        "launch before the commit",
        SIMULATOR,
        "launched before its commit",
        [
            (
                "engine/engine.py",
                "        self._unsent.clear()\n        if launches or checks:\n",
                "            if launches or checks:\n    ",
            ),
        ],
    ),
    Sabotage(
        "count a retried execution as still finished",
        SIMULATOR,
        "the totals have drifted",
        [("rules/totals.py", "if before in FINISHED:", "if False:")],
    ),
    Sabotage(
        "drop the ownership guard",
        LONG_SIMULATOR,
        "is not audited",
        [
            ("ledger/executions.py", '("id", "claim", "revision")', '("id",)'),
            ("ledger/executions.py", "record.id, claim, record.revision - 1", "(record.id,)"),
        ],
    ),
    Sabotage(
        "ignore a dead engine's receipts",
        SIMULATOR,
        "1: a completed step ran again",
        [
            (
                "engine/recovery/orphans.py",
                "{receipt.attempt: receipt for",
                "{receipt.attempt: receipt._replace(outcome='in_doubt') for",
            )
        ],
    ),
    Sabotage(
        "forget a new key while its step is verified",
        SIMULATOR,
        "it kept the key that was given up",
        [("rules/executions/verify.py", "step.doubt.renews_key and not answer.is_done", "0")],
    ),
    Sabotage(
        "give a new key to a step whose verify cannot tell",
        ["pytest", "-q", "tests/actions/test_new_keys.py", "-k", "no_answer"],  # rare in histories
        "'7-renewed-1' != '7'",
        [("rules/executions/verify.py", "renews_key and doubt.is_forced", "renews_key")],
    ),
    Sabotage(
        "trust a ledger that has gone back",
        SIMULATOR,
        "2: an unsafe repeat",
        [
            ("ledger/hold.py", "return commits or 0,", "return 2**62,"),
            ("ledger/ledger.py", "commits <= count.commits or ", ""),
        ],
    ),
    Sabotage(
        "confirm a ledger, and doubt only the steps that it saw start",
        SIMULATOR,
        "2: an unsafe repeat",
        [("engine/time_repairs.py", "went_back.doubt_unfinished(state, actor, now)", "pass")],
    ),
    Sabotage(
        "end a loop at the edge of its window",
        SIMULATOR,
        "it completed without an item",
        [("rules/executions/step_index.py", "self._window.has_more(group)", "False")],
    ),
    Sabotage(
        "take a crash for a stop in good order",
        SIMULATOR,
        "after more crashes than its limit",
        [
            (
                "rules/executions/end_execution.py",
                'reason == "engine_stopped" and not in_doubt',
                "True",
            )
        ],
    ),
    Sabotage(
        "let continueOnFailure cover a step in doubt",
        SIMULATOR,
        "it completed past a step in doubt",
        [
            (
                "rules/executions/end_step.py",
                "step.status == StepStatus.FAILED and not (is_open or is_late or is_refusal)",
                "True",
            ),
            (
                "rules/executions/step_index.py",
                "if self._step(node).status != StepStatus.INTERRUPTED or node.is_group:",
                "if True:",
            ),
        ],
    ),
    Sabotage(
        "free a place when its engine dies",
        LONG_SIMULATOR,
        "a pool is over its size",
        [
            (
                "ledger/places.py",
                "WHERE {HOLDS_PLACE} AND pool = ?",
                "WHERE {HOLDS_PLACE} AND pool = ? AND execution IN"
                " (SELECT id FROM executions WHERE owner IS NOT NULL)",
            )
        ],
    ),
    Sabotage(
        "keep the place of an attempt that was cut off",
        SIMULATOR,
        "a pool has leaked a place",
        [("ledger/places.py", "OR is_unconfirmed)", "OR outcome = 'in_doubt')")],
    ),
    Sabotage(
        "let a retry pass its workflow's concurrency",
        LONG_SIMULATOR,
        "a workflow is over its concurrency",
        [("ledger/queue.py", " OR is_admitted OR ", " OR started_at IS NOT NULL OR ")],
    ),
    Sabotage(
        "forget that an event was taken",
        LONG_SIMULATOR,
        "an event was taken twice",
        [("ledger/ledger.py", "self.sent_events.note_taken(id, changes.taken)", "pass")],
    ),
    Sabotage(
        "drop an event that comes early",
        SIMULATOR,
        "an event was lost",
        [
            (
                "rules/executions/events.py",
                "    state.changes.sent.append(event)",
                "    state.changes.sent += [event] * bool(state.parked(Parking.FOR_EVENT))",
            )
        ],
    ),
    Sabotage(
        "take every undo for idempotent",
        LONG_SIMULATOR,
        "an undo was repeated",
        [("definitions/workflows/plan.py", "marks = step.idempotent,", "marks = True,")],
    ),
    Sabotage(
        "keep an undone step in a retry",
        LONG_SIMULATOR,
        "it completed on an undone step",
        [("rules/executions/manual_retry.py", "renewed = _from(gone)", "renewed = _from([])")],
    ),
    Sabotage(
        "follow an end each time that it is retried",
        LONG_SIMULATOR,
        "an end ran twice",
        [("engine/triggers/after.py", " not in before:", ":")],
    ),
    Sabotage(
        "keep no record of ticks",
        SIMULATOR,
        "a tick ran twice",
        [("engine/submission.py", "if wanted.tick:", "if False:")],
    ),
    Sabotage(
        "replay a flow's call whatever its arguments",
        LONG_SIMULATOR,
        "a flow got the result of another call",
        [("flows/body.py", " {runs} {text}", " {runs}")],
    ),
    Sabotage(
        "let a flow catch a timeout",
        LONG_SIMULATOR,
        _TOLD,
        [("rules/executions/telling.py", "(step.is_unclear and step.failures > 0)", "False")],
    ),
    Sabotage(
        "let a flow hear of a failure whose verify is still owed",
        LONG_SIMULATOR,
        _TOLD,
        [("rules/executions/telling.py", "step.doubt is not None or", "")],
    ),
    Sabotage(
        "let a flow hear of a failure, and ask no verify",
        LONG_SIMULATOR,
        _TOLD,
        [("rules/executions/receipts.py", "if owes_question and", "if False and")],
    ),
    Sabotage(
        "let a loop in a flow tolerate doubt",
        LONG_SIMULATOR,
        _TOLD,
        [
            ("rules/executions/end_step.py", "is_doubt = loop.is_in_flow", "is_doubt = False"),
            ("rules/executions/step_index.py", " and not outer.is_in_flow", ""),
        ],
    ),
    Sabotage(
        "let a resolve reset a later flow",
        LONG_SIMULATOR,
        "a call that had its effect was taken off the record",
        [("rules/executions/reset.py", "node.is_process or node.is_flow", "node.is_process")],
    ),
    Sabotage("resume without a mark", SIMULATOR, "2: an unsafe repeat", [_NO_MARK_NEEDED]),
    Sabotage("the same, in real processes", KILLS, "2: ", [_NO_MARK_NEEDED]),
    Sabotage(
        "take no answer for false",
        SIMULATOR,
        "2: an unsafe repeat",
        [("rules/executions/verify.py", "(node.idempotent or doubt.is_forced)", "True")],
    ),
    Sabotage(
        "take any failure for one that could not start",
        SIMULATOR,
        "2: an unsafe repeat",
        [("rules/executions/receipts.py", "if receipt.could_not_start:", "if True:")],
    ),
    Sabotage(
        "take false for true",
        SIMULATOR,
        "completed, with no effect",
        [("rules/executions/verify.py", "    if answer.is_done:", "    if True:")],
    ),
    Sabotage(
        "ask with another key",
        SIMULATOR,
        "asked with another key",
        [("rules/executions/verify.py", " else doubt.key", " else 'other'")],
    ),
    Sabotage(
        "ask before the step has settled",
        SIMULATOR,
        "asked before it had settled",
        [("rules/executions/verify.py", "doubt.since + node.verify.settle", "0")],
    ),
    Sabotage(
        "take a step that still runs for lost",
        SIMULATOR,
        "3: two attempts at once",
        [
            (
                "engine/recovery/orphans.py",
                "        return {receipt.attempt",
                "        receipts[:0] = [Receipt(a.id, 'in_doubt') for a in attempts]\n"
                "        return {receipt.attempt",
            )
        ],
    ),
    Sabotage(
        "leave a dead keeper's processes alive",
        ["torture.kills", "600"],  # only some projects lose their keeper in a slow step
        "overlapped",
        [
            ("runners/local.py", "        if lost:\n", "        if False:\n"),
            ("runners/keeper/attempt.py", "if launch.attempts_before:", "if False:"),
        ],
    ),
    Sabotage(
        "overlook dead engines",
        SIMULATOR,
        "4: RUNNING, with nobody",
        [("engine/recovery/orphans.py", "not self.engines.is_alive(owner)", "False")],
    ),
    Sabotage(
        "treat a cancel as an interruption",
        SIMULATOR,
        "5: a cancelled execution",
        [
            (
                "rules/executions/end_execution.py",
                "ending) and ending.status ==",
                "ending) and None ==",
            )
        ],
    ),
    Sabotage(
        "resume without an audit event",
        SIMULATOR,
        "6: INTERRUPTED to RUNNING is not audited",
        [("rules/executions/recovery.py", 'state.audit(now, "execution.auto_resume",', "(now,")],
    ),
    Sabotage(
        "take a step on a live host for lost",
        SIMULATOR,
        "3: two attempts at once",
        [("engine/hosts/remote_attempts.py", " not in live:", ":")],
    ),
    Sabotage(
        "let a step that may be repeated outlive its lease",
        LONG_SIMULATOR,
        "3: two attempts at once",
        [("rules/executions/launch.py", "node.idempotent or node.verify is not None", "False")],
    ),
    Sabotage(
        "launch with no fence",
        LONG_SIMULATOR,
        "3: two attempts at once",
        [("runners/router.py", "assign(launch, fence)", "assign(launch, ())")],
    ),
    Sabotage(
        "ask a lapsed lease for a fence for a flow's body",
        LONG_SIMULATOR,
        "stuck",
        [("runners/router.py", "if launch.is_recorded else", "if not launch.is_check else")],
    ),
    Sabotage(
        "retry beside a step on a lost host",
        LONG_SIMULATOR,
        "3: two attempts at once",
        [("engine/interventions.py", "unconfirmed)) and not force:", "unconfirmed)) and False:")],
    ),
    Sabotage(
        "free the place of a step on a lost host",
        LONG_SIMULATOR,
        "a pool is over its size",
        [("ledger/places.py", " OR is_unconfirmed)", ")")],
    ),
    Sabotage(
        "take a late receipt for a pruned execution",
        ["torture.simulator", "63506", "1"],  # very few histories have it
        "no execution has the id",
        [
            (
                "engine/hosts/remote_attempts.py",
                "latest = ledger.executions.get",
                "latest = ledger.record_of",
            )
        ],
    ),
    Sabotage(
        "let a resolve drop a round that still runs",
        ["torture.simulator", "92469", "1"],
        "stuck",
        [("rules/executions/resolution.py", "(running, *rounds_of)", "(running,)")],
    ),
    Sabotage(
        "let a late receipt end a later attempt",
        LONG_SIMULATOR,
        "a late receipt ended a later attempt",
        [
            (
                _LATE,
                "step.last_attempt == number and not is_reset",
                "not is_reset",
            )
        ],
    ),
    Sabotage(
        "let a late receipt end a step that was reset",
        LONG_SIMULATOR,
        "a result was made from an output that is gone",
        [(_LATE, " and not is_reset", "")],
    ),
    Sabotage(
        "let a late failure clear the doubt about an earlier attempt",
        LONG_SIMULATOR,
        "it undid past a step that had its effect",
        [(_LATE, " or step.attempts > 1", "")],
    ),
    Sabotage(
        "let a late failure ignore continueOnFailure",
        LONG_SIMULATOR,
        "a late failure of an optional step",
        [
            (
                _LATE,
                "take_failure(state, node, receipt, ended_at(step, receipt, now),",
                "end_step(state, node, StepStatus.FAILED,",
            )
        ],
    ),
    Sabotage(
        "drop a late result while its verify is asked",
        LONG_SIMULATOR,
        "1: a late result was dropped",
        [(_LATE, "if step.is_asking:", "if False:")],
    ),
    Sabotage(
        "undo past a step that may have had its effect",
        LONG_SIMULATOR,
        "it undid past a step that had its effect",
        [("rules/executions/undo.py", " if not past_doubt)", " if False)")],
    ),
    Sabotage(
        "keep the results that follow a step which runs again",
        LONG_SIMULATOR,
        "a result was made from an output that is gone",
        [("rules/executions/manual_retry.py", "(*starts, *downstream(starts))", "starts")],
    ),
    *(
        Sabotage(name, LONG_SIMULATOR, says, [("rules/executions/recovery.py", test, "False")])
        for name, says, test in [
            ("resume unasked", _NO_CONSENT, "not recovery.auto_resume_on_restart"),
            ("resume despite ABORT", _NO_CONSENT, "recovery.policy == Policy.ABORT"),
            (
                "resume a webhook",
                "its trigger rules",
                "trigger not in recovery.also_resume",
            ),
            ("resume at an approval", "at an approval", "approvals := list(state.approvals)"),
            (
                "resume with no files",
                "without its files",
                "missing := facts.missing_artifacts",
            ),
        ]
    ),
    Sabotage(
        "follow an end anew after the ledger has forgotten that",
        LONG_SIMULATOR,
        "a follower's step ran twice",
        [("engine/triggers/after.py", "if may_have_finished_before:", "if False:")],
    ),
    Sabotage(
        "let a repair take in a change upstream",
        LONG_SIMULATOR,
        "stuck",
        [
            (
                "rules/assets/state.py",
                "if asset.pays_by_sync and record.owed",
                "if False and record.owed",
            ),
            ("rules/assets/reconcile.py", "if asset.pays_by_sync and entry", "if False and entry"),
        ],
    ),
    Sabotage(
        "sync again after an unsafe workflow stopped short",
        LONG_SIMULATOR,
        "2: a sync repeated an unsafe workflow",
        [("rules/assets/guardrails.py", "is_unsafe=is_unsafe, ", "")],
    ),
    Sabotage(
        "take any late stop for a step that never started",
        LONG_SIMULATOR,
        "2: an unsafe repeat",
        [(_LATE, "receipt.never_started and ", "")],
    ),
    Sabotage(
        "never look for a late receipt",
        SIMULATOR,
        "stuck",
        [
            (
                "engine/hosts/remote_attempts.py",
                "if one.is_unconfirmed or (one.owner",
                "if not one.is_unconfirmed and (one.owner",
            )
        ],
    ),
    Sabotage(
        "resume although the workflow has changed",
        LONG_SIMULATOR,
        "it resumed after its workflow had changed",
        [
            (
                "rules/executions/recovery.py",
                "facts.definition != record.definition and",
                "False and",
            )
        ],
    ),
    Sabotage(
        "overlook a model's new recipe",
        LONG_SIMULATOR,
        "stuck",
        [
            (
                "rules/assets/restart.py",
                "if asset.recipe and not _is_same_file(record, asset.recipe):",
                "if False:",
            )
        ],
    ),
    Sabotage(
        "count a sync that its batch left out as completed",
        LONG_SIMULATOR,
        "stuck",
        [
            (
                "rules/assets/guardrails.py",
                "SyncEnd.LEFT_OUT if record.reason",
                "SyncEnd.COMPLETED if record.reason",
            )
        ],
    ),
    Sabotage(
        "give a step the files of a first attempt",
        LONG_SIMULATOR,
        "a step got the files of another attempt",
        [
            (
                "rules/executions/artifact_deps.py",
                "step.stored_by or step.last_attempt)",
                "step.last_attempt._replace(nth=1))",
            )
        ],
    ),
    Sabotage(
        "take a bucket's word for files that it has lost",
        LONG_SIMULATOR,
        "it resumed without its files",
        [("engine/recovery/facts.py", "if need.attempt not in in_bucket]", "if False]")],
    ),
    Sabotage(
        "launch a step without its secrets",
        SIMULATOR,
        "a step got no value for its secret",
        [("rules/executions/launch.py", "secrets=stand_ins(state),", "")],
    ),
    Sabotage(
        "look for a worker's step on this host",
        SIMULATOR,
        "it read the journal of another host",
        [("runners/router.py", "= [queues, *elsewhere]", "= [*elsewhere]")],
    ),
    Sabotage(
        "let an agent's tool count as idempotent",
        LONG_SIMULATOR,
        "2: an unsafe repeat",
        [("actions/agent.py", '"idempotent": tools[name]["idempotent"]}', '"idempotent": True}')],
    ),
    Sabotage(
        "prune an execution whose step still runs",
        LONG_SIMULATOR,
        "it pruned an execution that still ran",
        [("ledger/prune.py", "execution = id AND outcome IS NULL", "FALSE")],
    ),
    Sabotage(
        "forget the ticks of a pruned execution",
        LONG_SIMULATOR,
        "a tick ran twice",
        [("ledger/prune.py", '"sent_events", "audit"):', '"sent_events", "audit", "ticks"):')],
    ),
    Sabotage(
        "write a receipt before the artifacts are flushed",
        FLUSHES,
        "1 failed",
        [
            (
                "runners/keeper/attempt.py",
                "flush_tree(self._artifacts)",
                "os.listdir(self._artifacts)",
            )
        ],
    ),
    Sabotage(
        "lose power with no file flushed",
        POWER,
        "1: ",
        [("core/disk.py", "os.fdatasync(descriptor)", "pass")],
    ),
    Sabotage(
        "lose power with no artifact flushed",
        POWER,
        "is not whole",
        [("core/disk.py", "    flush_path(path)\n        flush_path(parent)", "    pass")],
    ),
    Sabotage(
        "lose power with no receipt flushed",
        POWER,
        "1: the result of",
        [("runners/keeper/journal.py", "flush(self._descriptor)", "pass")],
    ),
    Sabotage(
        "lose power with no commit flushed",
        POWER,
        "Broken(",
        [("ledger/backends/sqlite.py", "synchronous = FULL", "synchronous = NORMAL")],
    ),
]


def apply(sabotage, source):
    for name, old, new in sabotage.edits:
        text = (file := source / "onward" / name).read_text()
        assert text.count(old) == 1, f"'{sabotage.name}' no longer fits {name}"
        file.write_text(text.replace(old, new))
        compile(file.read_text(), name, "exec")


def is_caught(sabotage):
    with tempfile.TemporaryDirectory() as scratch:
        apply(sabotage, source := Path(shutil.copytree(ROOT / "src", f"{scratch}/src")))
        env = os.environ | {"PYTHONPATH": str(source), "TMPDIR": scratch}
        argv = [sys.executable, "-m", *sabotage.check]
        lines, code = run_until(sabotage.says, argv, env)
    if lines and lines[0].startswith(SKIPPED):
        print(f"{sabotage.name:50} {lines[0]}", flush=True)
        return True
    said = next((line for line in lines if sabotage.says in line), None)
    print(f"{sabotage.name:50} {said.replace(scratch, '') if said else 'NOT CAUGHT'}", flush=True)
    return bool(said and code)


def run_until(says, argv, env):
    """Returns a check's lines and exit code. The simulator is stopped at a seed that says that."""
    lines, pipes = [], {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with psutil.Popen(argv, cwd=ROOT, env=env, **pipes) as check:
        for line in check.stdout:
            lines.append(line.rstrip())
            if "torture.simulator" in argv and line.startswith("seed ") and says in line:
                for process in (*check.children(recursive=True), check):
                    process.kill()
                break
        return lines, check.wait()


if __name__ == "__main__":
    wanted = [s for s in SABOTAGES if " ".join(sys.argv[1:]) in s.name]
    sys.exit(0 if all([is_caught(sabotage) for sabotage in wanted]) else 1)  # noqa: C419
