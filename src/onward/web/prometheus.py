"""A project's metrics in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping

from onward.project.metrics import DURATION_BOUNDS, INTERRUPTED, NOT_RESUMED, RESUMED, Metrics

_ENDINGS = ("COMPLETED", "FAILED", "CANCELLED")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, float]
"""What follows the name of its family, and its value."""


def exposition(metrics: Metrics, *, is_up: bool) -> str:
    up = _gauge("engine_up", "Whether the engine turns and can write.", is_up)
    return "".join([up, *_gauges(metrics), *_of_workflows(metrics), *_of_pools(metrics)])


def _gauges(metrics: Metrics) -> Iterator[str]:
    yield _gauges_by("status", "executions", "Executions in the ledger.", metrics.executions)
    about = "Interrupted executions that are neither dismissed nor replaced."
    yield _gauge("interruptions_open", about, metrics.open_interruptions)
    yield _gauge("steps_running", "Attempts that have not ended.", metrics.steps_running)
    yield _gauge("workflow_errors", "Errors in workflow files.", metrics.workflow_errors)
    about = "When its newest completed execution ended."
    ends = {name: success.ended_at for name, success in metrics.last_successes.items()}
    yield _gauges_by("workflow", "last_success_timestamp_seconds", about, ends)
    about = "How long its newest completed execution took."
    lengths = {name: success.seconds for name, success in metrics.last_successes.items()}
    yield _gauges_by("workflow", "last_success_duration_seconds", about, lengths)
    about = "Notifications in the outbox."
    yield _gauges_by("channel", "notifications_unsent", about, metrics.notifications_unsent)
    if assets := metrics.assets:
        yield _gauges_by("state", "assets", "Assets.", assets.by_status)
        yield _gauge("assets_suspended", "Assets that are not synced.", assets.suspended)


def _of_workflows(metrics: Metrics) -> Iterator[str]:
    each = [(_label("workflow", name), counts) for name, counts in metrics.workflows.items()]

    def by(label: str, values: Iterable[str]) -> list[Sample]:
        return [(f'{{{w},{label}="{v}"}}', counts.times[v]) for w, counts in each for v in values]

    yield _family("counter", "executions_ended_total", "Endings.", by("status", _ENDINGS))
    stops = [(f"{{{w}}}", counts.times[INTERRUPTED]) for w, counts in each]
    yield _family("counter", "interruptions_total", "Interruptions of executions.", stops)
    about = "Decisions on whether an interrupted execution resumes by itself."
    yield _family("counter", "recoveries_total", about, by("outcome", (RESUMED, NOT_RESUMED)))
    samples: list[Sample] = []
    for workflow, counts in each:
        within = 0
        for bucket, bound in enumerate((*DURATION_BOUNDS, "+Inf")):
            within += counts.by_duration[bucket]
            samples.append((f'_bucket{{{workflow},le="{bound}"}}', within))
        samples += (f"_sum{{{workflow}}}", counts.seconds), (f"_count{{{workflow}}}", within)
    about = "How long completed executions took."
    yield _family("histogram", "execution_duration_seconds", about, samples)
    about = "How long the oldest of its queued executions has waited."
    ages = {name: counts.queue_age for name, counts in metrics.workflows.items()}
    yield _gauges_by("workflow", "queue_age_seconds", about, ages)


def _of_pools(metrics: Metrics) -> Iterator[str]:
    pools = metrics.pools
    yield _gauges_by(
        "pool", "pool_places", "The size of the pool.", {p.name: p.size for p in pools}
    )
    held = {pool.name: len(pool.holders) for pool in pools}
    yield _gauges_by("pool", "pool_places_held", "Places that attempts hold.", held)
    waiting = {pool.name: pool.waiting for pool in pools}
    yield _gauges_by("pool", "pool_steps_waiting", "Steps that wait for a place.", waiting)


def _gauge(name: str, about: str, value: float) -> str:
    return _family("gauge", name, about, [("", +value)])


def _gauges_by(label: str, name: str, about: str, values: Mapping[str, float]) -> str:
    samples = [(f"{{{_label(label, key)}}}", value) for key, value in values.items()]
    return _family("gauge", name, about, samples)


def _label(name: str, value: str) -> str:
    return f'{name}="{value.translate(_ESCAPES)}"'


def _family(type: str, name: str, about: str, samples: Iterable[Sample]) -> str:
    lines = "".join(f"onward_{name}{rest} {value}\n" for rest, value in samples)
    return f"# HELP onward_{name} {about}\n# TYPE onward_{name} {type}\n{lines}"
