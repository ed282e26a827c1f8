"""What a scripted chat model answers."""

import json

from services import Reply


def says(text, **more):
    choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": text, **more}}
    usage = {"prompt_tokens": 20, "completion_tokens": 3}
    return Reply({"choices": [choice], "model": "m-1", "usage": usage})


def asks(*calls, text=None):
    """Each call is a tool's name and its arguments, as data or as the very text."""
    functions = (
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}
        for name, given in calls
    )
    listed = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return says(text, tool_calls=listed)


def results_in(seen):
    messages = json.loads(seen.body)["messages"]
    return [json.loads(told["content"]) for told in messages if told["role"] == "tool"]
