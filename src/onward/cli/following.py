"""Starting an execution or sending it on, and telling how it goes."""

import sys
from collections.abc import Callable
from pathlib import Path

from onward.cli.next_steps import advice, exit_code
from onward.cli.options import AnyProject, project_at
from onward.cli.output import print_text, print_views, say
from onward.cli.progress.plain import Progress
from onward.cli.prompt import Prompt
from onward.project.text import as_text
from onward.project.views import Execution


def queue(folder: Path, as_json: bool, start: Callable[[AnyProject], Execution]) -> int:
    execution = start(project_at(folder))
    print_views(execution) if as_json else print_text(execution.id)
    say("\n".join(advice(execution, folder)))
    return 0


def drive(folder: Path, as_json: bool, start: Callable[[AnyProject], Execution]) -> int:
    progress = _progress()
    prompt = Prompt(folder) if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None

    waits = prompt.is_wanted if prompt else None

    def on_progress(execution: Execution) -> None:
        progress.update(execution)
        if prompt:
            prompt.poll(execution)

    try:
        execution = start(project_at(folder, on_progress=on_progress, wait_for_approval=waits))
        progress.update(execution)
    except KeyboardInterrupt:
        progress.pause()
        say("Stopped following. `onward list` shows how it goes on.")
        return 130
    finally:
        progress.pause()
    if as_json:
        print_views(execution)
    else:
        for name, value in execution.outputs.items():
            print_text(f"{name}: {as_text(value)}")
    say("\n".join(advice(execution, folder)))
    return exit_code(execution)


def _progress() -> Progress:
    if not sys.stderr.isatty():
        return Progress()
    from onward.cli.progress.terminal import LiveProgress

    return LiveProgress()
