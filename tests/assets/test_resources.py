"""Resource files: mistakes, Nagi's format, and selectors."""

import pytest
from site_of_assets import asset

pytestmark = pytest.mark.both_ledgers

ASSET = "kind: Asset\nmetadata: {name: a}\nspec: "
OTHERS = """
---
{kind: Connection, metadata: {name: db}, spec: {type: sqlite, path: db}}
---
{kind: Sync, metadata: {name: s}, spec: {run: {type: Command, args: [x]}}}
"""


def checking(condition):
    return f"{ASSET}{{connection: db, onDrift: [{{sync: s, conditions: [{condition}]}}]}}"


def syncing(sync):
    return f"{ASSET}{{onDrift: [{{conditions: [{{type: Command, run: [x]}}], sync: {sync}}}]}}"


def other(kind, spec):
    return f"kind: {kind}\nmetadata: {{name: x}}\nspec: {spec}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (ASSET + "{autosync: false}", "did you mean 'autoSync'"),
        (ASSET + "{upstreams: [a]}", "in a cycle: a -> a"),
        (ASSET + "{upstreams: [aa]}", "unknown upstream 'aa'; did you mean 'a'"),
        (ASSET + "{connection: dbb}", "unknown connection"),
        (ASSET + "{onDrift: [{conditions: c, sync: s}]}", "unknown conditions 'c'"),
        (ASSET + "{version: {interval: 1s}}", "either 'query' or 'run'"),
        (ASSET + "{version: {query: select 1, interval: 1s}}", "has no connection"),
        ("kind: Sync\nspec: {run: {args: [x]}}\nmetadata: {name: s}", "also defined at"),
        (checking("{type: Command, run: [x], interval: 5}"), "needs a unit"),
        (checking("{type: Command, run: x y}"), "expected a list"),
        (checking("{type: Command, run: [x], checkAt: daily}"), "not a cron schedule"),
        (checking("{type: Command, run: [x], env: {T: '${NOT_SET}'}}"), "${NOT_SET} is not set"),
        (checking("{type: Command, run: ['{{ sync.what }}']}"), "add it to 'with'"),
        (checking("{type: Command, run: ['{{ asset.nam }}']}"), "did you mean 'asset.name'"),
        (checking("{type: sql, query: select 1}"), "did you mean 'SQL'"),
        (checking("{type: SQL, query: delete from t}"), "starts with DELETE"),
        (checking("{type: SQL, query: 'select 1; drop table t'}"), "has several"),
        (checking("{type: SQL, query: 'with d as (update t set a = 1) select 1'}"), "has UPDATE"),
        (checking("{type: Freshness, maxAge: 1d}"), "table's metadata"),
        (syncing("{run: [x]}"), "{args: [program"),
        (syncing("null"), "set autoSync: false"),
        (syncing("{workflow: nope}"), "no workflow is named 'nope'"),
        (syncing("{run: {args: [x], identity: me}}"), "'identity' is a feature of Nagi"),
        (other("Connection", "{type: bigquery, project: p}"), "'bigquery' is a feature of Nagi"),
        (other("Connection", "{type: dbt, profile: p, dbtCloud: {}}"), "'dbtCloud' is a feature"),
        (other("Connection", "{type: postgres, url: '${NOT_SET}'}"), "${NOT_SET} is not set"),
        (other("Origin", "{type: DBT, connection: db, projectDir: no}"), "no dbt_project.yml"),
        ("metadata: {name: x}\nspec: {}\nkind: Identity", "'Identity' is a feature of Nagi"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_mistake_is_reported_with_its_line(project, text, said):
    project.write("resources/0.yaml", OTHERS)
    project.write("resources/r.yaml", text)
    (problem,) = project.api.validate()
    assert str(problem).startswith("resources/r.yaml:3: error: ")
    assert said in problem.message


def test_bad_resources_are_refused_before_anything_is_stored(project):
    project.write("resources/r.yaml", ASSET + "{upstreams: [b]}")
    for words in (["assets", "reconcile"], ["validate", "resources/r.yaml"]):
        command = project.cli(*words, code=2)
        assert "resources/r.yaml:3" in command.stdout + command.stderr
    assert not (project.folder / ".onward").exists()


def test_a_query_may_mention_writing_in_text_and_comments(project):
    query = "-- delete from t;\\nselect count(*) = 0 from t where \\\"into\\\" = 'a; insert into';"
    project.write("resources/r.yaml", checking(f'{{type: SQL, query: "{query}"}}') + OTHERS)
    assert project.api.validate() == []


@pytest.mark.sqlite
def test_a_project_written_for_nagi_runs(project):
    project.write(
        "nagi.yaml",
        """
        nagiDir: state
        resourcesDir: defs
        backend: {type: local}
        lockTtlSeconds: 60
        maxControllers: 2
        notify: {slack: {channel: "#data"}}
        """,
    )
    project.write(
        "defs/all.yml",
        """
        apiVersion: nagi.io/v1alpha1
        kind: Conditions
        metadata: {name: there}
        spec:
          - name: file
            type: Command
            run: [test, -f, "{{ asset.modelName }}.{{ sync.file-type }}"]
        ---
        apiVersion: nagi.io/v1alpha1
        kind: Sync
        metadata: {name: make}
        spec:
          run: {type: Command, args: [touch, "{{ asset.name }}.{{ sync.file-type }}"]}
        ---
        apiVersion: nagi.io/v1alpha1
        kind: Asset
        metadata: {name: daily-sales, annotations: {owner: data}}
        spec:
          onDrift: [{conditions: there, sync: make, with: {file-type: 010}}]
        """,
    )
    project.cli("assets", "reconcile")
    assert (project.folder / "daily-sales.010").exists()
    assert (project.folder / "state/ledger.db").exists()
    for setting, said in [
        ("export: {dataset: d}", "'export'"),
        ("backend: {type: nfs}", "s3, gcs"),
    ]:
        project.write("nagi.yaml", setting)
        assert said in project.api.validate()[0].message


@pytest.mark.parametrize(
    ("select", "exclude", "names"),
    [
        (["b"], [], "b"),
        (["+c"], [], "abc"),
        (["1+c"], [], "bc"),
        (["b+"], [], "bcd"),
        (["b+1"], [], "bc"),
        (["+b+"], ["c"], "abd"),
        (["label:team"], [], "bd"),
        (["label:team=x+1"], [], "bc"),
        (["label:team,+c", "a"], [], "ab"),
        ([], ["label:team"], "ac"),
    ],
)
def test_selectors(site, select, exclude, names):
    x, y = {"team": "x"}, {"team": "y"}
    site.declare(asset("a"), asset("b", "a", labels=x), asset("c", "b"), asset("d", "c", labels=y))
    assert "".join(status.asset for status in site.api.status(select, exclude)) == names
