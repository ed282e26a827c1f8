"""A turn of an agent, as a person reads it."""

from itertools import takewhile
from typing import NamedTuple

from onward.project.outline import Outline
from onward.project.views import Step
from onward.web.console.step_rows import flow_of


class Line(NamedTuple):
    label: str
    tool: str | None
    text: object


def turn_of(outline: Outline, step: Step) -> list[Line]:
    """Returns what the model was newly told and what it answered. Other steps have no lines."""
    flow = flow_of(outline, step.id)
    if not (flow and (flow.type, step.type) == ("agent", "python") and step.item):
        return []
    messages = step.item["messages"]
    news = [*takewhile(lambda told: told["role"] != "assistant", reversed(messages))][::-1]
    asked = messages[-len(news) - 1].get("tool_calls", ()) if len(news) < len(messages) else ()
    tools = (call["function"]["name"] for call in asked)  # each has one result, in this order
    lines = [
        Line("Got from", next(tools, None), told["content"])
        if told["role"] == "tool"
        else Line("Was told", None, told["content"])
        for told in news
    ]
    match step.output:  # a person who resolves a turn may give it any output
        case {"text": text, "toolCalls": list(calls)}:
            lines += [Line("Said", None, text)] if text else []
            asks = (call for call in calls if isinstance(call, dict))
            lines += (Line("Asked for", ask.get("name"), ask.get("arguments")) for ask in asks)
    return lines
