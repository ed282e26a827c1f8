"""Handing a job to a keeper: an attempt of a step, or a question to its `verify`."""

import json
from functools import lru_cache

from onward.core.attempts import AttemptNumber, Job, Kind, Launch
from onward.definitions.workflows.node import Node
from onward.rules.executions.artifact_deps import needs_in
from onward.rules.executions.state import ExecutionState, mark_of
from onward.rules.executions.template_scope import stand_ins


def launch(
    state: ExecutionState, node: Node, job: Job, key: str, now: float, timeout: float | None
) -> None:
    record, step = state.record, state.edit(node)
    step.pool, state.changes.launched_at = None, now
    if (call := node.call) and call.parent:
        job = _as_call(job, state.step(call).item or "", state.step(call.parent).inputs or "")
    state.changes.launches.append(
        Launch(
            execution=record.id,
            uid=record.uid,
            step=node.path,
            number=step.number
            if step.is_asking
            else AttemptNumber(Kind.ATTEMPT, step.attempts + 1),
            mark=mark_of(record.uid, node.path),
            job=job,
            idempotency_key=key,
            timeout_seconds=timeout,
            resets=step.doubt.resets if step.doubt and step.is_asking else step.resets,
            keep_artifacts_folder=node.artifacts_are_used,
            asset=record.asset,
            secrets=stand_ins(state),
            env_files=state.plan.env_files if state.plan.secrets else (),
            attempts_before=step.attempts,
            folder=state.folder,
            needs=needs_in(state, job, node),
            queue=node.queue,
            pool=state.pool_of(node),
            batch=state.batch,
            is_repeatable=node.idempotent or node.verify is not None,
        )
    )


def _as_call(job: Job, arguments: str, flow: str) -> Job:
    """Gives a job its call's arguments, which are never templates, and its flow's place."""
    around = _job_of(flow)
    return job._replace(
        arguments=job.arguments or (json.loads(arguments) if job.call else {}),
        env={**around.env, **job.env},
        cwd=job.cwd or around.cwd,
        env_file=job.env_file or around.env_file,
        python=job.python or around.python,
    )


@lru_cache(maxsize=16)
def _job_of(text: str) -> Job:
    return Job(*json.loads(text))
