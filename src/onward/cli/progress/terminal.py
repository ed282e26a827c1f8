"""Progress on a terminal: what has ended scrolls up, and what runs is redrawn below it."""

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from onward.cli.output import inert, took
from onward.cli.progress.plain import Progress
from onward.project.views import Execution, Step, innermost

_STYLES = {"COMPLETED": "green", "FAILED": "red", "INTERRUPTED": "yellow", "SKIPPED": "dim"}
_MAX_ROWS = 16


class LiveProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._spinner = Spinner("dots")
        self._lines: list[Text] = []

    def update(self, execution: Execution) -> None:
        super().update(execution)
        try:
            self._draw(execution)
        except OSError:  # the terminal has hung up, and the engine has yet to drain
            self._console.quiet = True

    def is_news(self, step: Step) -> bool:
        return step.status != "RUNNING" and super().is_news(step)

    def count(self, loop: Step, ended: int, items: int) -> None:
        """Prints nothing, since the last row of the display has the count."""

    def line(self, text: str, status: str = "") -> None:
        line = Text(inert(text))
        line.stylize(_STYLES.get(status, ""), 0, len(status) + 2)
        self._lines.append(line)

    def pause(self) -> None:
        self._live.stop()

    def _draw(self, execution: Execution) -> None:
        if self._lines:
            self._console.print(Text("\n").join(self._lines), soft_wrap=True)
            self._lines.clear()
        if execution.status not in ("RUNNING", "QUEUED"):
            self.pause()
            return
        frame = self._spinner.render(self._console.get_time())
        rows = [
            Text(
                f"{frame} RUNNING     {step.id}  {took(step.started_at, None, step.status)}", "cyan"
            )
            for step in innermost(execution.steps, "RUNNING")[:_MAX_ROWS]
        ]
        done = sum(step.status in ("COMPLETED", "SKIPPED") for step in execution.steps)
        rows.append(Text(f"  {done:,} of {len(execution.steps):,} steps done", "dim"))
        self._live.start()
        self._live.update(Group(*rows), refresh=True)
