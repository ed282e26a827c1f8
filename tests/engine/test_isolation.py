"""A Python step behaves as in a process of its own, and Onward imports nothing of the project."""

import os
import socket
import subprocess
import sys

import pytest
from harness import ONWARD, is_alive, until

from onward.runners.interpreter import start
from onward.runners.interpreter.messages import packed

IMPORTS = """\
import asyncio, atexit, builtins, contextvars, csv, decimal, gc, io, locale, logging, os, random
import resource, signal, socket, sqlite3, ssl, subprocess, sys, tempfile, threading, time, warnings
import onward
WHO = contextvars.ContextVar("who", default=None)
"""

# Each is what one step does, and what would show it to the next.
LEAKS = {
    "logging": ("logging.basicConfig()", "len(logging.root.handlers)"),
    "a logger": ("logging.getLogger('etl').setLevel(5)", "logging.getLogger('etl').level"),
    "no logging": ("logging.disable()", "logging.root.manager.disable"),
    "decimal": ("decimal.getcontext().prec = 3", "str(decimal.Decimal('1234.56') * 2)"),
    "flags": ("decimal.Decimal(1) / 3", "decimal.getcontext().flags[decimal.Inexact]"),
    "umask": ("os.umask(0o057)", "[m := os.umask(0), os.umask(m)]"),
    "stdout": ("sys.stdout = io.TextIOWrapper(sys.stdout.buffer)", "sys.stdout is sys.__stdout__"),
    "encoding": ("sys.stderr.reconfigure(encoding='utf-16')", "sys.stderr.encoding"),
    "closed": ("sys.stdout.close()", "sys.stdout.closed"),
    "descriptor": ("os.dup2(2, 1)", "os.path.sameopenfile(1, 2)"),
    "folder": ("os.chdir('/')", "os.getcwd()"),
    "environment": ("os.environ['LEAK'] = '1'", "os.getenv('LEAK')"),
    "handler": ("signal.signal(signal.SIGUSR1, print)", "str(signal.getsignal(signal.SIGUSR1))"),
    "alarm": ("signal.alarm(999)", "signal.alarm(0)"),
    "blocked": ("signal.pthread_sigmask(0, [10])", "len(signal.pthread_sigmask(0, []))"),
    "thread": (
        "threading.Thread(target=signal.pause, daemon=True).start()",
        "threading.active_count()",
    ),
    "path": ("sys.path.append('/x')", "'/x' in sys.path"),
    "argv": ("sys.argv.append('-v')", "sys.argv[1:]"),
    "warnings": ("warnings.simplefilter('error')", "len(warnings.filters)"),
    "locale": ("locale.setlocale(locale.LC_TIME, 'C.UTF-8')", "locale.setlocale(locale.LC_TIME)"),
    "recursion": ("sys.setrecursionlimit(99)", "sys.getrecursionlimit()"),
    "digits": ("sys.set_int_max_str_digits(0)", "sys.get_int_max_str_digits()"),
    "limit": ("resource.setrlimit(resource.RLIMIT_CPU, (999, 999))", "resource.getrlimit(0)"),
    "nice": ("os.nice(1)", "os.nice(0)"),
    "socket": ("socket.setdefaulttimeout(1)", "socket.getdefaulttimeout()"),
    "seed": ("random.seed(1)", "random.random() == random.Random(1).random()"),
    "tempdir": ("tempfile.tempdir = '/x'", "tempfile.gettempdir()"),
    "zone": ("os.environ['TZ'] = 'X-3'; time.tzset(); del os.environ['TZ']", "time.tzname"),
    "collector": ("gc.disable()", "gc.isenabled()"),
    "builtin": ("builtins.leak = 1", "hasattr(builtins, 'leak')"),
    "patch": (
        "ssl._create_default_https_context = dict",
        "ssl._create_default_https_context is dict",
    ),
    "csv": ("csv.field_size_limit(1)", "csv.field_size_limit()"),
    "adapter": ("sqlite3.register_adapter(set, str)", "len(sqlite3.adapters)"),
    "variable": ("WHO.set('ann')", "WHO.get()"),
    "event loop": (
        "asyncio.run(asyncio.sleep(0))",
        "vars(asyncio.events).get('_event_loop_policy') is None",
    ),
    "before an import": ("gc.disable(); import wave", "gc.isenabled()"),
}
DATABASE = "kind: Connection\nmetadata: {name: db}\nspec: {type: sqlite, path: a.db}"
SYNCED = """\
kind: Asset
metadata: {name: made}
spec: {onDrift: [{conditions: there, sync: make}]}
---
kind: Conditions
metadata: {name: there}
spec: [{type: Command, run: [test, -f, made]}]
---
kind: Sync
metadata: {name: make}
spec: {workflow: flow}
"""
STRAYS = """
asyncio copy datetime decimal email enum fnmatch json linecache logging numbers psutil pathlib
pydantic random re selectors token traceback typing uuid yaml
"""


def call(id, target, **keys):
    return {"id": id, "type": "python", "call": target, **keys}


def outputs_of(project, *steps):
    project.workflow(*steps)
    execution = project.api.run("flow", id="x")
    assert execution.status == "COMPLETED", [step.error for step in execution.steps]
    return [step.output for step in execution.steps]


def log_of(project, step):
    return b"".join(chunk.data for chunk in project.api.logs("x", step=step)).decode()


def test_no_setting_of_the_process_reaches_the_next_step(project):
    looks = ", ".join(f"{name!r}: {look}" for name, (_, look) in LEAKS.items())
    functions = [f"def do{n}(): {do}" for n, (do, _) in enumerate(LEAKS.values())]
    project.write("jobs.py", "\n".join([IMPORTS, f"def look(): return {{{looks}}}", *functions]))
    steps = [call("fresh", "jobs:look")]
    for n in range(len(LEAKS)):
        steps += [call(f"do{n}", f"jobs:do{n}"), call(f"look{n}", "jobs:look")]
    fresh, *later = outputs_of(project, *steps)[::2]
    assert [name for name, seen in zip(LEAKS, later, strict=True) if seen != fresh] == []


def test_ordinary_work_keeps_an_interpreter_warm_for_its_own_module_only(project):
    work = """
        import decimal, logging, os, urllib.request
        logging.basicConfig(level="INFO")
        decimal.getcontext().prec = 5
        PROXIES = urllib.request.getproxies_environment(), os.environ.get("HOME")
        async def work():
            import concurrent.futures, random, subprocess, tempfile, warnings, httpx2, onward
            logging.getLogger("new").info("%s %s", random.random(), onward.context().step_id)
            warnings.warn("careful")
            with tempfile.TemporaryDirectory(), concurrent.futures.ThreadPoolExecutor() as pool:
                pool.submit(subprocess.run, ["true"])
            return [os.getpid(), str(decimal.Decimal(1) / 3)]
    """
    project.write("jobs.py", work)
    project.write("other.py", "import os\ndef pid(): return os.getpid()")
    steps = call("a", "jobs:work"), call("b", "other:pid"), call("c", "jobs:work")
    first, other, second = outputs_of(project, *steps)
    assert first == second == [first[0], "0.33333"]
    assert other != first[0]
    assert "careful" in log_of(project, "c")


@pytest.mark.parametrize("late", [False, True], ids=["at the top", "in the function"])
def test_a_seed_that_an_import_sets_holds_for_every_step(project, late):
    project.write("seeded.py", "import random\nrandom.seed(1)")
    draw = "import random\ndef draw():\n    import seeded\n    return random.random()\n"
    project.write("jobs.py", draw + "import seeded" * (not late))
    assert len(set(outputs_of(project, call("a", "jobs:draw"), call("b", "jobs:draw")))) == 1


@pytest.mark.parametrize("indent", ["", "    "], ids=["at the top", "in the function"])
def test_a_log_file_among_the_artifacts_gets_only_its_own_steps_lines(project, indent):
    setup = "logging.root.addHandler(logging.FileHandler(onward.context().artifacts / 'log'))"
    lines = ["import logging, onward", "def say(name):", "    logging.warning(name)"]
    lines.insert(2 if indent else 1, indent + setup)
    project.write("jobs.py", "\n".join(lines))
    outputs_of(project, *(call(id, "jobs:say", **{"with": {"name": id}}) for id in ("ann", "bob")))
    logs = sorted(project.folder.glob(".onward/executions/*/artifacts/*/log"))
    assert [log.read_text() for log in logs] == ["ann\n", "bob\n"]


def test_exit_handlers_and_background_processes_end_with_their_step(project):
    project.write("jobs.py", "import atexit\natexit.register(print, 'bye')\ndef go(): pass")
    more = """
        import os
        def go(): os.system('sleep 999 & echo $! > pid')
        def look(): os.system('ps -o stat= -p $(cat pid)')
    """
    project.write("more.py", more)
    steps = [
        call("a", "jobs:go"),
        call("b", "jobs:go"),
        call("c", "more:go"),
        call("d", "more:look"),
    ]
    outputs_of(project, *steps)
    assert [log_of(project, step) for step in "ab"] == ["bye\n"] * 2
    assert log_of(project, "d")[:1] in ("", "Z")
    assert not is_alive(int(project.lines("pid")[0]))


def test_the_variables_of_a_sync_do_not_reach_a_later_step(project):
    look = "os.system('echo ${ONWARD_ASSET-none} ${TRACEPARENT+traced} >> seen; touch made')"
    project.write("jobs.py", f"import os\ndef look(): {look}; return os.getpid()")
    project.workflow(call("a", "jobs:look"))
    project.write("resources/a.yaml", SYNCED)
    project.serve()
    until(lambda: [e for e in project.api.list() if e.status == "COMPLETED"], "the sync")
    project.api.run("flow", id="x", detach=True)
    project.reach("COMPLETED")
    assert project.lines("seen") == ["made traced", "none"]
    assert len({project.api.show(e.id).step("a").output for e in project.api.list()}) == 1


@pytest.mark.parametrize("env", [{}, {"PYTHONPATH": "."}], ids=["plainly", "on PYTHONPATH"])
def test_onward_runs_no_stray_script_of_the_project(project, env):
    # A .pth file can make Python import some as it starts, before any code of Onward's runs.
    bare = [sys.executable, "-c", "import sys; print(*sys.modules)"]
    preloaded = subprocess.check_output(bare, text=True).split() if env else []
    for name in set(STRAYS.split()).difference(preloaded):
        project.write(f"{name}.py", "open('strays', 'a').write(__name__ + '\\n')")
    jobs = """
        import onward
        async def later(): return onward.context().artifacts
        def api(): return __import__("importlib.metadata") and onward.Project.__name__
        def fail(): raise KeyError("k")
    """
    project.write("jobs.py", jobs)
    project.write("resources/db.yaml", DATABASE)
    project.write("a.db", "")
    project.workflow(
        {"id": "query", "type": "sql", "connection": "db", "query": "select 1", "env": env},
        {"id": "book", "type": "report", "rows": [{"a": 1}], "saveAs": "r.xlsx", "env": env},
        *(call(name, f"jobs:{name}", env=env) for name in ("later", "api", "fail")),
    )
    command = [*ONWARD, "run", "flow", "--id", "x"]
    assert subprocess.run(command, cwd=project.folder, capture_output=True).returncode == 1
    assert project.lines("strays") == []
    assert [*project.statuses().values()] == ["COMPLETED"] * 4 + ["FAILED"]
    assert log_of(project, "fail").count("File") == 1


def test_a_step_still_imports_its_own_module_of_a_standard_name(project):
    project.write("token.py", "VALUE = 'mine'")
    project.write("email.py", "import token\ndef send(): return token.VALUE")
    assert outputs_of(project, call("a", "email:send")) == ["mine"]


def test_an_interpreter_needs_no_installed_package(project):
    environment = project.folder / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    project.write("jobs.py", "import onward\ndef go(): print(onward.StepFailed.__name__)")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(packed(("jobs:go", {}, {}, None)))
        ours.shutdown(socket.SHUT_WR)
        argv = [environment / "bin/python", "-I", start.__file__, str(theirs.fileno())]
        printed = subprocess.check_output(argv, cwd=project.folder, pass_fds=[theirs.fileno()])
    assert printed == b"StepFailed\n"


def test_each_attempt_runs_wholly_from_the_release_that_the_link_names(project, monkeypatch):
    monkeypatch.setenv("ONWARD_STATE_DIR", str(project.folder / "state"))
    project.workflow(call("a", "jobs:versions"), {"id": "b", "run": 'cat "$PWD/part.py"'})
    jobs = """
        import os
        def versions():
            if os.path.exists("../next"):
                os.rename("../next", "../current")
            import part
            return [%d, part.VERSION, open(os.environ["PWD"] + "/part.py").read()[-1]]
    """
    for number in (1, 2):
        project.write(f"{number}/jobs.py", jobs % number)
        project.write(f"{number}/part.py", f"VERSION = {number}")
        (project.folder / f"{number}/workflows").symlink_to("../workflows")
    os.symlink("1", project.folder / "current")
    os.symlink("2", project.folder / "next")
    project.serve("--project", "current")
    for id in "xy":
        project.api.run("flow", id=id, detach=True)
        project.reach("COMPLETED", id)
    assert [step.output for step in project.api.show("x").steps] == [[1, 1, "1"], "VERSION = 2"]
    assert project.api.show("y").step("a").output == [2, 2, "2"]


@pytest.mark.parametrize("variables", ["os.environ", "os.environ.copy()", "{**os.environ}"])
@pytest.mark.parametrize("early", ["import keys", ""])
def test_a_key_that_is_read_at_import_is_each_steps_own(project, variables, early):
    project.write("keys.py", f"import os\nKEY = {variables}['ONWARD_IDEMPOTENCY_KEY']")
    project.write("keyed.py", f"{early}\ndef key():\n    import keys\n    return keys.KEY")
    project.workflow({"id": "a", "type": "python", "call": "keyed:key", "forEach": [1, 2]})
    items = project.api.run("flow").steps[1:]
    assert [item.output for item in items] == [item.idempotency_key for item in items]


def test_no_step_that_waits_for_an_interpreter_starts_after_a_cancel(project):
    project.write(
        "slow.py",
        """\
        import time
        def work():
            print("begun", file=open("effects", "a"), flush=True)
            time.sleep(1000)
        """,
    )
    loop = {"items": list(range(16)), "concurrency": 16}
    project.workflow({"id": "a", "type": "python", "call": "slow:work", "forEach": loop})
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: project.effects)
    (keeper := engine.keeper()).suspend()
    begun = len(keeper.children())
    assert project.api.cancel("x").status == "CANCELLED"
    assert len(project.effects) <= begun


def test_a_file_that_a_step_leaves_open_is_whole_when_the_step_ends(project):
    project.write(
        "lazy.py",
        """\
        import onward
        def write():
            global file
            file = open(f"{onward.context().artifacts}/rows", "w")
            file.write("row")
        """,
    )
    read = {"id": "b", "run": ["cat", "{{ steps.a.artifacts }}/rows"]}
    project.workflow({"id": "a", "type": "python", "call": "lazy:write"}, read)
    assert project.api.run("flow").step("b").output == "row"


def test_a_handler_of_the_steps_own_gets_no_more_than_it_would_elsewhere(project):
    project.write(
        "paging.py",
        """\
        import logging
        def work():
            log = logging.getLogger("pager")
            log.addHandler(logging.FileHandler("pages"))
            log.info("routine")
            log.warning("bad")
        """,
    )
    project.workflow({"id": "a", "type": "python", "call": "paging:work"})
    project.api.run("flow")
    assert project.lines("pages") == ["bad"]


@pytest.mark.parametrize("is_package", [False, True])
def test_a_link_that_a_deploy_moves_gives_the_next_step_new_code(project, is_package):
    for number in (1, 2):
        project.write(f"{number}/part.py", f"VERSION = {number}")
    (project.folder / "current").symlink_to("1")
    (project.folder / "next").symlink_to("2")
    jobs = f"""
        import os, {"current.part as " * is_package}part
        def version():
            if os.path.exists("next"):
                os.rename("next", "current")
            return part.VERSION
    """
    project.write("jobs.py", jobs)
    env = {} if is_package else {"PYTHONPATH": f"{project.folder}/current"}
    steps = [call(id, "jobs:version", env=env) for id in "ab"]
    assert outputs_of(project, {"id": "first", "run": "true"}, *steps)[1:] == [1, 2]


def test_a_key_that_a_thread_reads_at_import_is_each_steps_own(project):
    project.write("keys.py", "import os\nKEY = os.environ['ONWARD_IDEMPOTENCY_KEY']")
    jobs = """
        from concurrent.futures import ThreadPoolExecutor
        def key():
            with ThreadPoolExecutor() as pool:
                return pool.submit(lambda: __import__("keys").KEY).result()
    """
    project.write("jobs.py", jobs)
    assert len(set(outputs_of(project, *(call(id, "jobs:key") for id in "abc")))) == 3
