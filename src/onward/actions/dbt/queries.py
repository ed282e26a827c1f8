"""Asking a database through dbt, where Onward has no driver: many queries in one run."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from onward.actions.checks.sql import Answer, answer_of, judge_time, judge_truth, judge_version
from onward.actions.databases import MAX_ROWS
from onward.actions.dbt.process import Dbt, answered, one_line, tell, tells_of_missing

Part = Mapping[str, Any]

_MAX_BYTES = 100_000  # Linux passes no variable of over 128 KiB
_MARK = "onward:"
# The queries come in a variable, so that none of their text is read as a template.
_TEMPLATE = f"""
{{% if execute %}}{{% for asked in fromjson(env_var("ONWARD_QUERIES")) %}}
  {{% set rows = [] %}}
  {{% do log("{_MARK}null", info=true) %}}
  {{% if asked.relation and adapter.get_relation(*asked.relation) %}}
    {{% do rows.append([true]) %}}
  {{% elif asked.query %}}
    {{% set table = run_query(render(asked.query) if asked.is_template else asked.query) %}}
    {{% for row in ([[true]] if asked.relation else table.rows[:{MAX_ROWS + 1}]) %}}
      {{% do rows.append([]) %}}
      {{% for value in row %}}
        {{% set is_plain = value is none or value is boolean %}}
        {{% do rows[-1].append(value if is_plain else [value is number, value | string]) %}}
      {{% endfor %}}
    {{% endfor %}}
  {{% endif %}}
  {{% do log("{_MARK}" ~ tojson(rows), info=true) %}}
{{% endfor %}}{{% endif %}}
"""


def run(parts: Sequence[Part]) -> None:
    """Answers every part. A query that fails ends dbt, so those after it get another run."""
    done = 0
    while done < len(parts):
        done += _ask(parts, done)


def _ask(parts: Sequence[Part], first: int) -> int:
    """Answers as many as one dbt can, and returns how many that was."""
    asked, size = list[str](), 0
    for part in parts[first:]:
        query = part["query"].strip().rstrip(";")
        text = json.dumps(
            {key: part.get(key) for key in ("relation", "is_template")} | {"query": query}
        )
        if (size := size + len(text) + 1) > _MAX_BYTES:
            break
        asked.append(text)
    if not asked:
        tell(first, end=answered({"error": f"the query is over {_MAX_BYTES:,} characters long"}))
        return 1
    words = ["compile", "--inline", _TEMPLATE, "--no-populate-cache"]
    dbt = Dbt(parts[0]["dbt"], words, {"ONWARD_QUERIES": f"[{','.join(asked)}]"})
    answers: list[Answer] = []
    has_begun = False
    for event in dbt.events():
        if event.name == "JinjaLogInfo" and event.message.startswith(_MARK):
            rows, index = json.loads(event.message.removeprefix(_MARK)), first + len(answers)
            tell(index, is_busy=(has_begun := rows is None))
            if rows is not None:
                answers.append(_judge(parts[index], rows))
    why = dbt.complaint
    if has_begun:
        answers.append(_judge_failure(parts[first + len(answers)], why))
    elif len(answers) < len(asked):
        answers += [{"error": why, "output": dbt.said}] * (len(parts) - first - len(answers))
    for index, answer in enumerate(answers, first):
        tell(index, end=answered(answer))
    return len(answers)


def _judge(part: Part, printed: list[list[Any]]) -> Answer:
    rows = [tuple(map(_value, row)) for row in printed]
    match part["judge"]:
        case "exists":
            says = "exists" if rows else "does not exist"
            return {"holds": bool(rows), "says": f"{one_line(part['table'])} {says}"}
        case "is_recent":
            return answer_of(lambda: judge_time(rows, part["max_age"]))
        case "version":
            return answer_of(lambda: judge_version(rows))
    return answer_of(lambda: judge_truth(rows))


def _judge_failure(part: Part, why: str) -> Answer:
    """A missing table is a drift, and anything else an error."""
    if not tells_of_missing(why):
        return {"error": why}
    return _judge(part, []) if part["judge"] == "exists" else {"holds": False, "says": why}


def _value(printed: Any) -> Any:
    if not isinstance(printed, list):
        return printed
    is_number, text = printed
    return Decimal(text) if is_number else text
