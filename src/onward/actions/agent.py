"""The flow of an `agent` step: turns of a chat model, and the calls of tools that it asks for.

What the model says is only ever an argument. It picks a tool from the list, and names nothing else.

A later release has to replay the calls of this one. So they are known by what the user and the
model have said, never by this file's words, and `turn` keeps its name.
"""

import json
import re
from typing import Any

from onward.actions import llm
from onward.actions.http import replies
from onward.definitions.inputs import Input, bind_inputs
from onward.errors import OnwardError, Refused, StepFailed
from onward.flows import controls
from onward.flows.values import as_json

_TYPES: dict[str, dict[str, str]] = {"date": {"type": "string", "format": "date"}, "json": {}}

Message = dict[str, Any]


def run(
    *,
    system: str | None,
    prompt: str | None,
    schema_: dict[str, Any] | None,
    tools: list[dict[str, Any]],
    max_turns: int,
    retry: dict[str, Any] | None,
    **service: Any,
) -> dict[str, Any]:
    if not (service["model"] and prompt):
        raise StepFailed(f"{'prompt' if service['model'] else 'model'} is empty")
    by_name = _by_function_name(tools)
    task = {"system": system, "prompt": prompt}
    offered = [_as_function(name, tool) for name, tool in by_name.items()]
    if schema_ is not None:  # many servers take no `response_format` beside tools
        form = f"Give your last answer as JSON alone, fitting this schema: {json.dumps(schema_)}"
        system = f"{system}\n\n{form}" if system else form
    messages = llm.first_messages(system, prompt)
    step = {"type": "python", "call": f"{__name__}:turn", "idempotent": True, "retry": retry}
    answers, flaw = [], ""
    for number in range(1, max_turns + 1):
        request = {"messages": messages, "tools": offered, **service}
        answers.append(answer := controls.call("turn", step, request, identity=task))
        messages.append(_as_message(answer))
        if answer["toolCalls"] and number == max_turns:
            break  # the model would never hear what came of them
        made: list[Any] = []
        messages += (_result_of(call, by_name, made) for call in answer["toolCalls"])
        if not answer["toolCalls"]:
            try:
                return _output(answers, schema_)
            except StepFailed as error:
                flaw = f"; its last answer was of no use: {error}"
                messages.append({"role": "user", "content": f"Answer again. {error}"})
    raise StepFailed(
        f"the model had no answer after {max_turns} turns (maxTurns){flaw}. "
        "To give it more, raise maxTurns and retry with --latest"
    )


def turn(
    *,
    messages: list[Message],
    tools: list[dict[str, Any]],
    url: list[Any],
    model: str,
    api_key: str | None,
    options: dict[str, Any],
    silence_seconds: float | None,
) -> dict[str, Any]:
    request = options | {"model": model, "messages": messages, "tools": tools}
    message, paid = llm.message_in(llm.complete(url, api_key, request, silence_seconds))
    try:
        calls = [
            {"id": call.get("id") or f"call_{len(messages)}_{n}", **_function_in(call["function"])}
            for n, call in enumerate(message.get("tool_calls") or ())
        ]
    except (LookupError, TypeError, AttributeError):
        raise replies.bad_reply(f"its tool calls cannot be read: {json.dumps(message)}") from None
    # Some services need their own fields back, such as the signature of a thought.
    return {"text": message.get("content"), "toolCalls": calls, **paid, "message": message}


def _function_in(function: Any) -> dict[str, str]:
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"name": str(function["name"]), "arguments": text}


def _as_message(answer: dict[str, Any]) -> Message:
    message = {key: value for key, value in answer["message"].items() if value not in (None, [])}
    if calls := message.get("tool_calls"):
        pairs = zip(calls, answer["toolCalls"], strict=True)
        message["tool_calls"] = [call | {"id": read["id"]} for call, read in pairs]
    return {"content": "", **message, "role": "assistant"}


def _result_of(call: dict[str, str], tools: dict[str, dict[str, Any]], made: list[Any]) -> Message:
    try:
        result = _use(tools, call["name"], call["arguments"], made)
    except StepFailed as error:
        result = {"error": str(error)}
    content = json.dumps(result, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


def _use(tools: dict[str, dict[str, Any]], name: str, text: str, made: list[Any]) -> Any:
    """Calls a tool, and returns its outputs. `made` has the calls of this turn so far."""
    if name not in tools:
        raise StepFailed(f"there is no tool named {name!r:.100}; use one of {', '.join(tools)}")
    try:
        as_json(arguments := json.loads(text), "the object")
    except (ValueError, RecursionError, OnwardError) as error:
        raise StepFailed(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise StepFailed("the arguments must be a JSON object")
    work = name, _as_inputs(tools[name], arguments)  # compared as values, so that 20.0 is 20
    if work in made and not tools[name]["idempotent"]:
        raise StepFailed(
            "you made this very call earlier in this turn, so it was not made again; "
            "if you do need it twice, ask again"
        )
    made.append(work)
    module = tools[name]["module"]
    if tools[name]["approve"]:
        asks = {"message": f"May the agent call {module} with {json.dumps(arguments)}?"}
        controls.call("approval", controls.APPROVAL, asks, identity=[module, arguments])
    step = {"type": "sub_workflow", "module": module, "idempotent": tools[name]["idempotent"]}
    return controls.call(module, step, arguments)


def _as_inputs(tool: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the inputs that a tool would get, so that `17` and `"17"` count as one order."""
    declared = {
        one["name"]: Input.model_validate({"type": one["type"], "default": one["default"]})
        for one in tool["inputs"]
    }
    try:
        return bind_inputs(declared, arguments)
    except Refused:  # the call will say why
        return arguments


def _output(answers: list[dict[str, Any]], schema: dict[str, Any] | None) -> dict[str, Any]:
    if not (isinstance(text := answers[-1]["text"], str) and text.strip()):
        raise StepFailed("the answer has no text")
    data = None if schema is None else llm.data_in(text, schema)
    tokens = {}
    for side in ("input", "output"):
        counts = [answer["tokens"][side] for answer in answers]
        tokens[side] = sum(counts) if all(type(count) is int for count in counts) else None
    return {"text": text, "data": data, "model": answers[-1]["model"], "tokens": tokens}


def _by_function_name(tools: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Gives each tool a name that services take: up to 64 letters, digits, `_` and `-`."""
    named: dict[str, dict[str, Any]] = {}
    for number, tool in enumerate(tools):
        name = re.sub(r"[^A-Za-z0-9_-]", "_", tool["module"])[:60]
        named[f"{name}_{number}" if name in named else name] = tool
    return named


def _as_function(name: str, tool: dict[str, Any]) -> dict[str, Any]:
    properties = {}
    for one in tool["inputs"]:
        told = {"description": one["description"], "default": one["default"]}
        told["enum"] = one["choices"] or None
        kind = _TYPES.get(one["type"], {"type": one["type"]})
        properties[one["name"]] = kind | {k: v for k, v in told.items() if v is not None}
    required = [one["name"] for one in tool["inputs"] if one["required"]]
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": tool["description"] or "", "parameters": parameters}
    return {"type": "function", "function": function}
