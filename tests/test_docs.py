"""The manual's examples are real, and its tables agree with the source."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args, get_origin

import pytest
from pydantic import TypeAdapter

from docs import diagrams
from onward.cli import registry
from onward.cli.parser import arguments_of
from onward.core.notices import NOTIFIED, ON_REQUEST
from onward.definitions.scalars import Scalar
from onward.definitions.settings.model import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# An example comes without the files and settings that it names.
ABSENT = re.compile(
    "does not exist$|^call: the module|^no Connection is named|^unknown (channel|pool|workflow)"
    "|has no dbt_project.yml$"
)
NOT_YAML = {"sh", "text", "json", "toml", "python", "py", "dockerfile", "crontab", "mermaid"}


def manual(name):
    (page,) = ROOT.glob(f"docs/**/{name}.md")
    return page.read_text()


def blocks(text):
    return re.findall(r"^ *```(.*)\n((?s:.*?))^ *```$", text, re.M)


def examples(language):
    found = [(page, *block) for page in PAGES for block in blocks(page.read_text())]
    return [pytest.param(text, id=page.name) for page, kind, text in found if kind == language]


def rows(text, header):
    """The cells of the tables that begin with that header."""
    tables = re.findall(rf"^\| {header} \|.*\n\|---.*\n((?:\|.*\n)+)", text, re.M)
    lines = "".join(tables).splitlines()
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def code_in(cell):
    return re.findall("`(.+?)`", cell)


@EACH_PAGE
def test_no_yaml_example_escapes_under_another_label(page):
    # One needs its plug-in installed, so tests/engine/test_plugins.py runs it. One is Prometheus's,
    # and one is Dagu's.
    foreign = ("plugins.md", "server.md", "from-airflow-or-dagu.md")
    elsewhere = ["yml"] if page.name in foreign else []
    labels = [label for label, _ in blocks(page.read_text())]
    assert [label for label in labels if label not in {"yaml", *NOT_YAML}] == elsewhere
    assert page.read_text().count("```") == 2 * len(labels)


@pytest.mark.parametrize("text", examples("yaml"))
def test_a_yaml_example_is_valid(project, text):
    file = f"{'resources' if 'kind:' in text else 'workflows'}/example.yaml"
    file = "onward.yaml" if text.startswith("# onward.yaml") else file
    if "queue:" in text:
        project.write("onward.yaml", "temporal: {address: 'localhost:7233'}")
    if "module: customers" in text:
        for name in "orders", "customers":
            project.workflow({"id": "load", "run": "true"}, name=name)
    project.write(file, text)
    assert [p for p in project.api.validate() if not ABSENT.search(p.message)] == []
    project.write(file, f"{text}strayKey: 1\n")
    assert "strayKey" in str(project.api.validate()), "the file was not looked at"


@pytest.mark.parametrize("text", examples("python"))
def test_a_python_example_runs_in_a_starter_project(project, text):
    project.cli("init")
    assert b"COMPLETED" in subprocess.check_output([sys.executable, "-c", text], cwd=project.folder)


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted(ROOT.glob("examples/*/README.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_index_has_every_page():
    pages = {str(page.relative_to(ROOT / "docs")) for page in PAGES[1:]} - {"README.md"}
    assert [page for page in pages if f"({page})" not in manual("README")] == []


def test_the_readme_has_every_extra():
    readme = PAGES[0].read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {code_in(row[0])[0] for row in rows(readme, "Extra")}
    assert extras == project["optional-dependencies"].keys() - {"dev"}
    assert f"onward-{project['version']}-" in readme


def settings_in(model, prefix=""):
    for field in model.model_fields.values():
        types = [field.annotation, *get_args(field.annotation)]
        if inner := [type for type in types if hasattr(type, "model_fields")]:
            named = "NAME." if get_origin(field.annotation) is dict else ""
            yield from settings_in(inner[0], f"{prefix}{field.alias}.{named}")
        else:
            yield prefix + field.alias, field


def test_every_setting_is_listed_with_its_default():
    listed = {key: row[1] for row in rows(manual("settings"), "Key") for key in code_in(row[0])}
    fields = dict(settings_in(Settings))
    assert listed.keys() == fields.keys()
    for key, field in fields.items():
        if field.is_required() or field.default is None or field.default_factory:
            assert listed[key] == "", key
        elif field.default == NOTIFIED:
            assert (listed[key], len(ON_REQUEST)) == ("All but two", 2), key
        else:
            read = TypeAdapter(field.rebuild_annotation()).validate_python
            assert read(Scalar(*code_in(listed[key]))) == field.default, key


def flags_by_command():
    for name in registry.names():
        found = registry.find(name)
        members = found if isinstance(found, dict) else {"": found}
        for word, member in members.items():
            flags = {option for one in arguments_of(member) for option in one.options}
            yield f"{name} {word}".strip(), flags


def test_every_command_is_listed_with_its_flags():
    commands, listed = dict(flags_by_command()), {}
    for usage in (
        usage for row in rows(manual("commands"), "Command") for usage in code_in(row[0])
    ):
        words = usage.split()
        name = words[0] if words[0] in commands else " ".join(words[:2])
        listed[name] = set(re.findall(r"(?<![\w-])-[a-z-]+", usage))
        if name in ("retry", "cancel", "dismiss"):
            listed[name] |= {"--all", "--yes", *commands["list"]} - {"--project"}
        if words[0] == "assets" and name != "assets show":
            listed[name] |= {"--select", "--exclude"}
    assert listed == {name: flags - {"--project"} for name, flags in commands.items()}


def test_the_state_diagrams_are_those_of_the_transition_tables():
    page = diagrams.PAGE.read_text()
    assert page == diagrams.redrawn(page), "run: .venv/bin/python docs/diagrams.py"


def test_the_package_table_is_the_source_tree_in_the_order_of_its_layers():
    table = [code_in(row[0]) for row in rows(manual("architecture"), "Package")]
    listed = [name for row in table for name in row]
    files = [*ROOT.glob("src/onward/[a-z]*.py"), *ROOT.glob("src/onward/*/__init__.py")]
    source = [file.relative_to(ROOT / "src/onward").parts[0].removesuffix(".py") for file in files]
    assert sorted(listed) == sorted(source), (
        "docs/background/architecture.md needs one mention of each"
    )
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (layers,) = (one["layers"] for one in contracts["contracts"] if one.get("exhaustive"))
    depth = {name: n for n, layer in enumerate(layers) for name in re.findall(r"\w+", layer)}
    assert depth.keys() == set(listed)
    assert listed == sorted(listed, key=depth.get)
