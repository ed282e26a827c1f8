"""The commands that tell how a workflow would get through a crash."""

import json
from typing import Annotated, Any

from onward.cli.options import HERE, AsJson, At, Folder, Inputs, Workflow, by_name, inputs_in
from onward.cli.output import print_table, print_text, print_views, say
from onward.cli.parser import Parameter
from onward.errors import Refused
from onward.project.project import Project
from onward.project.rare_views import Rehearsal
from onward.project.views import UNDOS


def explain(workflow: Workflow, /, *, project: Folder = HERE, as_json: AsJson = False) -> None:
    """Say what a crash in each step would lead to. Runs nothing."""
    forecasts = Project(project).explain(workflow)
    if as_json:
        print_views(forecasts)
    else:
        header = "STEP", "IF THE ENGINE DIES", "IF THE MACHINE DIES", "TO LET IT RESUME"
        print_table(header, ((f.step, *f.in_words, f.change or "") for f in forecasts))
        if any(forecast.queue for forecast in forecasts):
            say("For a step on a queue, the machine is the one that its worker runs on.")
        if any("<" in forecast.step for forecast in forecasts):
            say("A flow's calls are known only as it runs, so each row in <> is a kind of call.")
        if any(forecast.step.startswith(UNDOS) for forecast in forecasts):
            say("The undos are those of a failure. After a cancel, none resumes by itself.")


def drill(
    workflow: Workflow,
    /,
    *,
    input: Inputs = None,
    at: At = None,
    allow: Annotated[
        list[str] | None,
        Parameter(help="An unmarked step, call or undo, an approval or a module that may run."),
    ] = None,
    stub: Annotated[
        list[str] | None,
        Parameter(help="STEP=JSON: its output in place of running it, or an approval's fields."),
    ] = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Really run a workflow, kill it in each step, and check how it recovers."""
    stubs = {step: _output(step, text) for step, text in by_name(stub, "--stub", "JSON").items()}
    rehearsing = Project(project).drill(
        workflow, inputs_in(input), at=at, allow=allow or (), stubs=stubs
    )
    say("This really runs the steps, many times over. Only Onward's own state is scratch.")
    rehearsals = []
    for rehearsal in rehearsing:
        rehearsals.append(rehearsal)
        (say if as_json else print_text)(_describe(rehearsal))
    if as_json:
        print_views(rehearsals)
    count = sum(len(rehearsal.findings) for rehearsal in rehearsals)
    say(f"Kills: {sum(bool(r.killed) for r in rehearsals)}. Findings: {count}.")
    return 1 if count else 0


def _output(step: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refused(f"--stub {step}: not JSON ({error}); text needs its own quotes") from None


def _describe(rehearsal: Rehearsal) -> str:
    if rehearsal.killed is None:
        return f"Not drilled   {rehearsal.step}: a run with no crash did not complete it"
    reason, answer, twice = rehearsal.reason, rehearsal.answer, rehearsal.ran_twice
    parts = [f"stopped ({reason})" if reason else "resumed"]
    parts += [f"verify said {answer}"] if answer in ("true", "false") else []
    parts += [f"ran twice: {', '.join(twice[:10])}"] if twice else []
    lines = [f"Killed {rehearsal.killed:6} {rehearsal.step}: {'; '.join(parts)}"]
    lines += [f"  ! {finding}" for finding in rehearsal.findings]
    return "\n".join(lines + [f"  ? {note}" for note in rehearsal.notes])
