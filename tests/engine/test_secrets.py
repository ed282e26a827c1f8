"""Secrets reach steps, and nothing that is stored."""

import json
from base64 import b64encode
from urllib.parse import quote, quote_plus

import httpx2
import pytest
from harness import approval, module, resuming, step, until

from onward.core.masking import Mask, MaskedStream

CORE = "Zq7xK2mV9pL4"  # the same in a URL, in JSON and in a traceback
SECRET = f'a"b/c+d é@|{CORE}'
INSERTED = "{{ secrets.TOKEN }}"

JOBS = """\
import os, sys
from urllib.parse import quote

def echo(**given):
    print(given)
    return {"given": given, os.environ["TOKEN"]: 1}

def fetch(url):
    assert url.endswith(quote(os.environ["TOKEN"], safe=""))
    raise OSError(f"cannot get {url}")
"""

# Its second write waits until the keeper has logged what came with the first.
IN_TWO_WRITES = """\
printf 'before %s' "${TOKEN%????}"
until grep -qs before .onward/executions/*/logs/split/1.log; do sleep 0.02; done
printf '%s after' "${TOKEN#"${TOKEN%????}"}"
"""


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)


def stored(project):
    """With what the commands printed."""
    files = [*(project.folder / ".onward").rglob("*"), *project.folder.glob("command-*")]
    return b"".join(file.read_bytes() for file in files if file.is_file())


def call(id, function, **given):
    return {"id": id, "type": "python", "call": f"jobs:{function}", "with": given}


def test_no_trace_of_one_is_left(project):
    project.write("jobs.py", JOBS)
    use = {"id": "use", "run": 'printf %s "$V" | tee seen', "env": {"V": "{{ inputs.key }}"}}
    project.workflow(use, name="part", inputs={"key": {}})
    project.workflow(
        {"id": "split", "run": IN_TWO_WRITES},
        module("m", "part", **{"with": {"key": f"Bearer {INSERTED}"}}),
        call("echo", "echo", deep=[{"a": INSERTED}]),
        {"id": "spill", "run": 'echo "$TOKEN" > "$ONWARD_OUTPUT"; ./step', "idempotent": True},
        call("fetch", "fetch", url="http://127.0.0.1/?t={{ secrets.TOKEN | urlencode }}"),
        onFailure=[{"id": "moan", "run": 'echo "no: $TOKEN" >&2; exit 1'}],
        secrets=["TOKEN"],
        recovery=resuming(),
    )
    project.crash_in("spill")
    project.cli("show", "x")
    assert CORE.encode() not in stored(project)
    project.flag("fail", "spill").touch()
    project.cli("run", "flow", "--id", "x", code=1)
    project.api.resolve("x", "spill", skip=True)

    done = project.api.show("x")
    assert project.lines("seen") == [f"Bearer {SECRET}"]
    assert done.step("split").output == "before *** after"
    assert done.step("echo").output == {"given": {"deep": [{"a": "***"}]}, "***": 1}
    assert done.step("fetch").error == "OSError: cannot get http://127.0.0.1/?t=***"
    assert done.step("moan").error == "exit code 1: no: ***"
    assert "?t=***" in project.api.inbox()[-1].message
    assert CORE[:8].encode() not in stored(project)


def test_a_step_that_outlives_its_engine_is_still_masked(project):
    project.workflow({"id": "a", "run": './step >&2; echo "$TOKEN"'}, secrets=["TOKEN"])
    project.run_into("a").kill_engine()
    project.release("a")
    assert until(lambda: project.api.show("x").step("a").output) == "***"
    assert CORE.encode() not in stored(project)


def test_it_is_read_at_each_launch_and_data_cannot_name_it(project, monkeypatch):
    script = 'echo "$A $B" | tee "$ONWARD_ARTIFACTS/kept"'
    keep = {"id": "a", "run": script, "env": {"A": INSERTED, "B": "{{ inputs.text }}"}}
    project.workflow(keep, secrets="TOKEN", inputs={"text": {"default": "[secret:TOKEN]"}})
    monkeypatch.delenv("TOKEN")
    error = project.api.run("flow", {"text": INSERTED}, id="x").step("a").error
    assert error == "could not start: the secret TOKEN is not set in the environment"
    monkeypatch.setenv("TOKEN", "rotated")
    done = project.api.retry("x").step("a")
    assert done.output == f"*** {INSERTED}"
    assert project.lines(done.artifacts[0]) == [f"rotated {INSERTED}"]


@pytest.mark.parametrize(
    "template",
    [
        "{{ secrets.TOKEN | upper }}",
        "{{ secrets['TOKEN'][:4] }}",
        "{{ (secrets.TOKEN) | length }}",
        "{{ secrets.TOKEN | urlencode | lower }}",
        "{{ secrets.TOKEN.strip() }}",
        "{{ 'x' in secrets.TOKEN }}",
        "{% if secrets.TOKEN %}a{% endif %}",
        "{% set t = secrets.TOKEN %}{{ t | upper }}",
        "{% set t %}{{ secrets.TOKEN }}{% endset %}{{ t | upper }}",
        "{% filter upper %}{{ secrets.TOKEN }}{% endfilter %}",
    ],
)
def test_a_template_cannot_work_on_one(project, template):
    project.workflow(step("a", env={"V": template}), secrets=["TOKEN"])
    assert "can only insert a secret" in str(project.api.validate())


@pytest.mark.parametrize(
    ("first", "said"),
    [
        (step("a", env={"V": "{{ secrets.TOKN }}"}), "did you mean 'TOKEN'"),
        (step("a", env={"V": "{{ secrets }}"}), "name the secret"),
        (step("a", idempotencyKey=INSERTED), "cannot hold a secret"),
        (step("a", forEach=[INSERTED]), "cannot hold a secret"),
        (approval("a", message=INSERTED), "cannot hold a secret"),
        (module("a", "middle", **{"with": {"key": INSERTED}}), "step 'shout' of 'part' does more"),
    ],
)
def test_mistakes_with_secrets(project, first, said):
    takes_key = {"inputs": {"key": {}}}
    project.workflow(step("shout", env={"V": "{{ inputs.key | upper }}"}), name="part", **takes_key)
    passes_on = module("m", "part", **{"with": {"key": "{{ inputs.key }}"}})
    project.workflow(passes_on, name="middle", **takes_key)
    project.workflow(first, secrets=["TOKEN"])
    (problem,) = project.api.validate()
    assert said in problem.message


@pytest.mark.parametrize(
    "shown",
    [
        SECRET,
        quote(SECRET),
        quote_plus(SECRET),
        quote(quote(SECRET, safe="")),
        quote_plus(SECRET).lower().replace(CORE.lower(), CORE),
        json.dumps(SECRET),
        json.dumps(SECRET).replace("/", "\\/"),
        repr(SECRET.encode()),
        str(httpx2.URL(f"http://127.0.0.1/{SECRET}")),
        str(httpx2.URL(f"http://127.0.0.1/?t={SECRET}")),
    ],
)
def test_each_form_is_masked_wherever_a_write_ends(shown):
    data, mask = f"a {shown} a".encode(), Mask({SECRET: "***"})
    for cut in range(len(data)):
        stream = MaskedStream(mask)
        masked = stream.feed(data[:cut]) + stream.feed(data[cut:]) + stream.rest()
        assert masked == mask.on_bytes(data)
    assert CORE.encode() not in masked


def test_base64_lines_and_numbers_are_masked():
    mask = Mask({SECRET: "***", "first line\nsecond line\n": "***", "8675309": "***"})
    for user in ("a", "ab", "abc"):
        assert len(mask.on_text(b64encode(f"{user}:{SECRET}".encode()).decode())) < 16
    assert mask.on_text("> second line") == "> ***"
    assert json.loads(mask.on_json("[8675309, 12, true]")) == ["***", 12, True]


def test_the_parts_of_a_url_and_the_json_of_go_are_masked():
    url = "https://somebody:pass%2Fword@chat.example.com/v1/T0KEN-in-path?signature=a%2Bb-c-d-e&v=2"
    mask = Mask({url: "***", "a&b<c>": "***"})
    assert mask.on_text("pass/word /v1/T0KEN-in-path?signature=a%2Bb-c-d-e&v=2 a+b-c-d-e") == (
        "*** /v1/***?signature=***&v=2 ***"
    )
    assert mask.on_text("somebody at chat.example.com") == "somebody at chat.example.com"
    assert mask.on_text(r"a\u0026b\u003cc\u003e") == "***"


def test_only_a_script_uses_one_by_its_bare_name(project):
    text = "see $UNSET_ONE and [secret:UNSET_ONE]"
    project.workflow(
        {"id": "data", "run": ["echo", text], "env": {"V": text}},
        {"id": "script", "run": 'echo "${UNSET_ONE}"'},
        secrets=["UNSET_ONE"],
    )
    done = project.api.run("flow")
    assert done.step("data").output == text
    assert "the secret UNSET_ONE is not set" in done.step("script").error


def test_one_from_an_env_file_is_masked_in_every_step_and_gives_way_to_its_own_file(project):
    project.write("onward.yaml", "secretsDir: vault")
    project.write("vault/ROTATED", "the-new-value")
    project.write(".env", "KEPT=only-in-the-file\nROTATED=the-old-value\nDSN=pg:${ROTATED}")
    first = {"id": "a", "envFile": ".env", "run": '[ "$DSN" = pg:the-new-value ]'}
    project.workflow(first, {"id": "b", "run": "head -2 .env"}, secrets=["KEPT", "ROTATED"])
    assert project.api.run("flow").step("b").output == "KEPT=***\nROTATED=***"
    (project.folder / "vault").rename(project.folder / "gone")
    assert "could not start: secretsDir" in project.api.run("flow").message


def test_one_that_an_env_file_puts_together_is_masked_in_every_step(project):
    project.write(".env", "PART=half-of-it\nTOKEN=${PART}-and-the-rest")
    first = {"id": "a", "envFile": ".env", "run": 'echo "$TOKEN" > kept'}
    project.workflow(first, {"id": "b", "run": "cat kept"}, secrets=["TOKEN"])
    assert project.api.run("flow").step("b").output == "***"
