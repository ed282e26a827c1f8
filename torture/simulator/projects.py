"""Random workflows and asset graphs. Several histories share one, as reading it is slow."""

import copy
import json
import random
import tempfile
from functools import cached_property, lru_cache
from pathlib import Path

from onward.core.attempts import Job
from onward.definitions.assets.graph import Asks, Asset, Check, Entry, Graph, Stage, Sync
from onward.definitions.settings.model import Settings
from onward.definitions.workflows.catalog import Catalog
from torture.simulator.workers import QUEUE

HARMLESS = 75
POOL = "p"
NOTE = "note"  # the one step of the workflow that follows, and is backfilled
_CALL = {"type": "python", "call": "sim:work"}
_TOLERANT = {"items": [1, 2], "concurrency": 2, "tolerateFailures": 2}
_PAIR = [
    {"id": "a", "run": "work", "verify": "check", "retry": {"maxAttempts": 2, "delay": "5s"}},
    {"id": "b", "run": "work", "dependsOn": []},
]
_LOAD = {"name": "load", "steps": [{"id": id, "run": [id]} for id in ("run", "post")]}
CALLS = {
    "plain": _CALL,
    "safe": _CALL | {"idempotent": True, "pool": POOL},
    "checked": _CALL | {"verify": _CALL, "retry": {"maxAttempts": 2, "on": ["Harmless"]}},
    "each": _CALL | {"forEach": _TOLERANT},
    "optional": _CALL | {"continueOnFailure": True},
    "pair": {"type": "sub_workflow", "module": "pair"},
    "approval": {"type": "manual_approval"},
    "sleep": {"type": "wait", "duration": "2s"},
    "w0": {"type": "sub_workflow", "module": "w0"},
}
"""The steps that flows call, by name."""
TURN = _CALL | {"idempotent": True}  # an agent's call of its model
_HIDE_AN_OUTPUT = {"verify", "forEach", "repeat", "when", "continueOnFailure"}
_POLICIES = ["RESUME_FROM_LAST_INCOMPLETE", "RESUME_UNLESS_IN_DOUBT"] * 3
_POLICIES += ["RESUME_FROM_START", "ABORT"]


class Project:
    def __init__(self, seed):
        dice = random.Random(f"project {seed}")
        flows = [_flow(dice, level) for level in range(3)]
        if seed % 10 == 9:  # chance alone hardly ever puts a flow after a bad item
            loop = {"id": "s0", "run": "work", "forEach": _TOLERANT}
            flows[2]["steps"] = [loop, {"id": "s1", "type": "flow", "call": f"sim:f{seed}"}]
        if seed % 20 == 4:  # nor does it often cut an undo off; a storm lets this approval lapse
            approval = {"id": "s1", "type": "manual_approval", "timeout": "1s"}
            flows[2]["steps"] = [
                {"id": "s0", "run": "work", "compensate": {"run": "work"}},
                approval,
            ]
        self.has_outages = seed % 10 == 7
        if self.has_outages:  # nor does it often lose a step on whose ending much depends
            keys = [{"verify": "check"}, {}, {"continueOnFailure": True}][seed // 10 % 3]
            flows[2]["steps"] = [
                {"id": "s0", "run": "work", "compensate": {"run": "work"}},
                {"id": "s1", "run": "work", "env": _taking("s0"), **keys},
            ]
        if is_crowded := seed % 20 == 2:  # nor do two executions often want the last place
            flows[2]["steps"] = [{"id": f"s{n}", "run": "work", "pool": POOL} for n in range(4)]
            flows[2]["concurrency"] = None
        more = random.Random(f"more {seed}")
        has_bucket, has_workers = more.random() < 0.3, seed % 10 in (3, 8)
        if seed % 10 == 5:  # an agent is the flow of Onward's own
            flows[2]["steps"].append(_agent(more, f"s{len(flows[2]['steps'])}"))
        for flow in flows:
            _vary(more, flow, has_workers)
        flows[2]["recovery"]["onDefinitionChange"] = "stop" if seed % 3 else "continue"
        self._flows = [*flows, _follower(dice), {"name": "pair", "steps": _PAIR}, _LOAD]
        self.catalog, self.listing = _read(self._flows)
        self.plan, self.follower = self.catalog.plan("w2"), self.listing.find("next")
        self.modules = {name: self.catalog.plan(name).workflow for name in ("w0", "pair")}
        self.plans = {plan.definition.hash: plan for plan in (self.plan, self.follower.plan)}
        self.graph = _graph(dice, ["", "all", "load"][seed // 5 % 3]) if seed % 5 == 1 else None
        self.settings = Settings(
            maxConcurrentSteps=dice.choice([1, 2, 16]),
            pools={POOL: 1 if is_crowded else dice.choice([1, 1, 2])},
            maxSyncConcurrency=dice.randint(1, 3),
            cooldownInitialSecs=1,
            cooldownMaxSecs=2,
            temporal={"address": "localhost:1"},
            backend={"type": "s3", "bucket": "b"} if has_bucket else None,
        )

    @cached_property
    def edited_plan(self):
        """The main workflow with a new output, and a new variable for its last step's process."""
        flows = copy.deepcopy(self._flows)
        flows[2]["outputs"], last = {"new": "1"}, flows[2]["steps"][-1]
        if "run" in last:
            last["env"] = last.get("env", {}) | {"NEW": "1"}
        return _read(flows)[0].plan("w2")


project_of = lru_cache(maxsize=1)(Project)


class Files:
    """Stands in for the workflow files, which would be read again and again."""

    def __init__(self, project):
        self.project, self.followers = project, project.catalog.followers
        self.edits = 0  # each changes the main workflow, or changes it back

    def plan(self, name, _file=None):
        is_edited = name == "w2" and self.edits % 2
        return self.project.edited_plan if is_edited else self.project.catalog.plan(name)

    def listing(self):
        return self.project.listing


def _read(flows):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workflows").mkdir()
        for flow in flows:
            Path(folder, f"workflows/{flow['name']}.yaml").write_text(json.dumps(flow))
        catalog = Catalog(Path(folder))
        catalog.plan("w2")
        return catalog, catalog.listing


def _flow(dice, level):
    flow = {"name": f"w{level}", "steps": _steps(dice, level, "s", dice.randint(1, 2 + level // 2))}
    if level == 2:
        flow["recovery"] = {
            "autoResumeOnRestart": dice.random() < 0.9,
            "policy": dice.choice(_POLICIES),
            "maxAutoResumeAttempts": dice.choice([1, 3, 20]),
            "alsoResume": dice.sample(["schedule", "webhook"], dice.randrange(3)),
        }
        flow["failFast"] = dice.random() < 0.7
        flow["timeout"] = dice.choice([None] * 5 + ["1h"])
        flow["concurrency"] = dice.choice([None, None, 1])
        for phase in ("onFailure", "finally"):
            flow[phase] = _steps(dice, 0, phase, dice.choice([0, 0, 0, 1, 2]))
    return flow


def _follower(dice):
    after = {"after": "w2", "status": ["COMPLETED", "FAILED"]}
    overlap = dice.choice(["skip", "queue", "allow"])
    schedule = {"schedule": "* * * * *", "expectBy": "2m", "overlap": overlap}
    triggers = [schedule, *[after] * (dice.random() < 0.3)]
    note = {"id": NOTE, "run": "note", "pool": dice.choice([None, POOL])}
    return {"name": "next", "triggers": triggers, "concurrency": 2, "steps": [note]}


def _steps(dice, level, prefix, count):
    steps, has_undos = [], dice.random() < 0.3
    for n in range(count):
        kinds = [_process(dice)] * 8
        kinds += [{"type": "manual_approval", "timeout": "1d", "fields": {"n": {"default": 1}}}]
        kinds += [
            {"type": "wait", "duration": "2s"},
            {"type": "event", "name": "e", "timeout": "1d"},
        ]
        kinds += [{"type": "sub_workflow", "module": f"w{below}"} for below in range(level)]
        kinds += [{"type": "flow", "call": f"sim:f{dice.randrange(999)}"}] * level
        step = {"id": f"{prefix}{n}", **dice.choice(kinds)}
        if step.get("type") in (None, "sub_workflow", "flow"):
            step["idempotent"] = dice.choice([None, None, True, False])
            step["pool"] = dice.choice([None, None, POOL])
            step["timeout"] = dice.choice([None] * 9 + ["30m"])
        if prefix == "s" and has_undos and dice.random() < 0.6:
            step["compensate"] = _process(dice) | {"idempotent": dice.random() < 0.4}
        if dice.random() < 0.5:
            step["dependsOn"] = [f"{prefix}{m}" for m in range(n) if dice.random() < 0.4]
        if dice.random() < 0.2:
            step["forEach"] = {
                "concurrency": dice.randint(1, 3),
                "tolerateFailures": dice.choice([0, 1, 9]),
                **dice.choice([{"items": [1, 2]}, {"file": "rows.jsonl", "key": "item"}]),
            }
        elif dice.random() < 0.1:
            step["repeat"] = {"until": "round >= 2", "every": "1s", "max": 2}
        if dice.random() < 0.05:
            step |= {"when": "false", "skipDependents": dice.random() < 0.5}
        if step.get("type") != "manual_approval" and dice.random() < 0.15:
            step["continueOnFailure"] = True
        follows = "run" in step and "dependsOn" not in step and steps
        if follows and "run" in steps[-1] and not _HIDE_AN_OUTPUT & steps[-1].keys():
            step["env"] = _taking(steps[-1]["id"])
        is_alone = prefix == "s" and level == 2 and not {"forEach", "repeat"} & step.keys()
        if is_alone and "run" in step and dice.random() < 0.2:
            step["idempotencyKey"] = f"{{{{ execution.id }}}}-{step['id']}"
        steps.append(step)
    return steps


def _taking(source):
    value, files = (f"{{{{ steps.{source}.{part} }}}}" for part in ("output", "artifacts"))
    return {"SOURCE": source, "VALUE": value, "FILES": files}


def _agent(dice, id):
    tools = [{"module": "pair", "approve": dice.random() < 0.3}]
    keys = {"url": "http://localhost:1", "model": "m", "prompt": "Help", "tools": tools}
    return {"id": id, "type": "agent", **keys}


def _vary(dice, flow, has_workers):
    """Puts some steps on a queue, and gives some a secret."""
    for step in (step for step in flow["steps"] if "run" in step):
        if has_workers and dice.random() < 0.6:
            step["queue"] = QUEUE
        if dice.random() < 0.2:
            flow["secrets"] = ["TOKEN"]
            step["env"] = step.get("env", {}) | {"TOKEN": "{{ secrets.TOKEN }}"}


def _process(dice):
    step = {"run": "work"}
    if dice.random() < 0.5:
        step["verify"] = {"run": "check", "settle": dice.choice([0, "1s"])}
    if dice.random() < 0.3:
        on = [] if "verify" in step and dice.random() < 0.5 else [HARMLESS]
        step["retry"] = {"maxAttempts": 2, "delay": "1s", "on": on}
    return step


def _graph(dice, kind):
    """Its syncs are commands, or else `all` go into batches as dbt's do, or most are to `load`."""
    together = kind * (kind == "all")
    version, holds = (Check(name, Job([name]), Asks.EXIT_CODE, 1) for name in ("version", "holds"))
    entry = Entry([holds], Sync("build", [Stage(id, [id], {}, 60) for id in ("run", "post")]))
    granted = Check("granted", Job(["granted"]), Asks.EXIT_CODE, 1)
    repair = Entry([granted], Sync("grant", [Stage("grant", ["grant"], {}, 60)]))
    if together:
        job = {"argv": ["build"], "together": together}
        sync = Sync("build", [Stage("run", ["build"], {}, 60, json.dumps(job))], together=together)
        test = Check("test", Job(["test"], together=together), Asks.EXIT_CODE, 1)
        entry = Entry([holds._replace(is_prerequisite=True), test], sync)
    assets = [
        Asset(f"s{n}", version=version, interval_seconds=30) for n in range(dice.randint(1, 2))
    ]
    for n in range(dice.randint(1, 4)):
        upstreams = dice.sample([a.name for a in assets], min(len(assets), dice.randint(1, 2)))
        loads = kind == "load" and dice.random() < 0.8
        entries = [Entry([holds], Sync("load", workflow="load")) if loads else entry]
        entries += [repair] * (not together and dice.random() < 0.5)
        entries *= dice.random() < 0.8
        assets.append(Asset(f"a{n}", upstreams, entries=entries, interval_seconds=30))
        assets[-1].origin, assets[-1].recipe = together, "sql+" if entries else None
    return Graph(assets)
