"""`agent`: a chat model that may call modules as its tools. It is a flow of Onward's own."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator

from onward.definitions.fields import Flag, Integer, Model, Name, between
from onward.definitions.steps.control import Control, RunBody, StartContext
from onward.definitions.steps.llm import Llm


class Tool(Model):
    module: Name
    idempotent: Flag | None = None
    approve: Flag = False

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"module": data}


class Agent(Llm, Control):
    function = "onward.actions.agent:run"
    verbatim = ("schema_", "tools")

    tools: Annotated[tuple[Tool, ...], Field(min_length=1, max_length=128)]
    max_turns: Annotated[Integer, between(1, 200)] = 20

    takes_steps: ClassVar[bool] = True
    has_body: ClassVar[bool] = True
    marks_its_steps: ClassVar[bool] = False  # a tool may be unsafe where the model is safe

    @property
    def modules_used(self) -> Sequence[str]:
        return [tool.module for tool in self.tools]

    def mistakes(self) -> Mapping[str, str]:
        found = dict(super().mistakes())
        if len({*self.modules_used}) < len(self.tools):
            found["tools"] = "a module is listed twice"
        return found

    def warnings(self) -> Mapping[str, str]:
        why = "has no effect: its calls of the model are so already; mark each tool for itself"
        return {"idempotent": why} if self.idempotent else {}

    def start(self, start: StartContext) -> RunBody:
        job, retry = self.job(start.scope), self.retry
        tools = [{**dict(tool), **start.describe_module(tool.module)} for tool in self.tools]
        keys = retry and retry.model_dump(by_alias=True) | {"delay": f"{retry.delay:f}s"}
        return RunBody(job._replace(arguments={**job.arguments, "tools": tools, "retry": keys}))
