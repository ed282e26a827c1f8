"""The work of an `llm` step: it asks a chat model once, and validates the answer."""

import json
import re
from contextlib import closing
from typing import Any

from httpx2 import URL

from onward.actions.http import replies, urls
from onward.actions.http.client import Call, Client
from onward.core.context import context
from onward.errors import StepFailed

_PATH = b"/chat/completions"
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.S)
# The values of `finish_reason` for a whole answer.
_FINISHED = (
    "",
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "stop_sequence",
    "end_turn",
)
# The values of `finish_reason` for an unfinished answer. Gateways pass on those of other services.
_CUT_SHORT = {
    **dict.fromkeys(
        ("length", "model_length", "max_tokens", "model_context_window_exceeded"),
        "ran out of tokens; shorten the prompt, or allow more in 'options'",
    ),
    **dict.fromkeys(
        (
            "content_filter",
            "sensitive",
            "refusal",
            "safety",
            "recitation",
            "blocklist",
            "prohibited_content",
            "spii",
            "model_armor",
        ),
        "was stopped by the service's content filter",
    ),
    **dict.fromkeys(
        (
            "error",
            "network_error",
            "abort",
            "aborted",
            "insufficient_system_resource",
            "repetition",
            "pause_turn",
            "malformed_function_call",
        ),
        "was broken off by the service",
    ),
}


def run(
    *,
    url: list[Any],
    model: str | None,
    api_key: str | None,
    system: str | None,
    prompt: str | None,
    schema_: dict[str, Any] | None,
    options: dict[str, Any],
    silence_seconds: float | None,
) -> dict[str, Any]:
    if not (model and prompt):
        raise StepFailed(f"{'prompt' if model else 'model'} is empty")
    if schema_ is not None:  # some services ignore `response_format`
        form = json.dumps(schema_, ensure_ascii=False)
        prompt += f"\n\nAnswer with JSON alone, fitting this JSON Schema: {form}"
    request = options | {"model": model, "messages": first_messages(system, prompt)}
    if schema_ is not None:
        named = {"name": "answer", "schema": schema_}
        request["response_format"] = {"type": "json_schema", "json_schema": named}
    return _answer_in(complete(url, api_key, request, silence_seconds), schema_)


def first_messages(system: str | None, prompt: str) -> list[dict[str, Any]]:
    said = {"system": system, "user": prompt}
    return [{"role": role, "content": text} for role, text in said.items() if text]


def complete(
    url: list[Any], api_key: str | None, request: dict[str, Any], silence_seconds: float | None
) -> Any:
    written = urls.join_pieces(url)
    target = _endpoint(urls.parse(written, "url"))
    headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
    key = context().idempotency_key
    call = Call(f"The call to {written}", "POST", target, headers, key, request)
    with closing(Client(target, silence_seconds)) as client, client.send(call) as reply:
        return replies.json_body(reply, call.name)


def _endpoint(base: URL) -> URL:
    path, separator, query = base.raw_path.partition(b"?")
    return base.copy_with(
        raw_path=path.rstrip(b"/").removesuffix(_PATH) + _PATH + separator + query
    )


def _answer_in(completion: Any, schema: dict[str, Any] | None) -> dict[str, Any]:
    message, paid = message_in(completion)
    if not (isinstance(text := message.get("content"), str) and text.strip()):
        raise replies.bad_reply("the answer has no text")
    return {"text": text, "data": None if schema is None else data_in(text, schema), **paid}


def message_in(completion: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the model's whole message, and which model it was, with the tokens that it took."""
    try:
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        refusal = choice["message"].get("refusal")
        tokens = {"input": usage.get("prompt_tokens"), "output": usage.get("completion_tokens")}
        reason, error = choice.get("finish_reason") or "", choice.get("error")
        kind = reason.partition(":")[0].lower()  # a detail may follow
    except (LookupError, TypeError, AttributeError):
        message = f"the reply is not a chat completion: {urls.as_text(completion)}"
        raise replies.bad_reply(message) from None
    # An answer that is of no use was still paid for.
    print(f"Tokens: {urls.as_text(tokens)}")
    if refusal:
        raise replies.bad_reply(f"the model refused: {refusal}")
    if why_short := _CUT_SHORT.get("error" if error else kind):
        detail = f": {urls.as_text(error)}" if error else ""
        raise replies.bad_reply(f"the answer {why_short} (finish_reason '{reason}'){detail}")
    if kind not in _FINISHED:
        print(f"The finish_reason '{reason}' is unknown, so the answer may be unfinished")
    return choice["message"], {"model": completion.get("model"), "tokens": tokens}


def data_in(text: str, schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    try:
        data = replies.parse_json(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except ValueError as error:
        raise replies.bad_reply(f"schema: the answer is not JSON ({error}): {text}") from None
    if flaw := best_match(Draft202012Validator(schema).iter_errors(data)):
        raise replies.bad_reply(
            f"schema: the answer does not fit, at {flaw.json_path}: {flaw.message}"
        )
    return data
