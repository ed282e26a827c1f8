"""The examples, with real dbt."""

import shutil
from pathlib import Path

import duckdb
import pytest
from harness import until
from shop import put_dbt_on_path

pytestmark = pytest.mark.both_ledgers

EXAMPLES = Path(__file__).parents[2] / "examples"


def copy(name, project):
    ignored = shutil.ignore_patterns(".onward", "out", "*.duckdb")
    shutil.copytree(EXAMPLES / name, project.folder, dirs_exist_ok=True, ignore=ignored)


def test_the_file_example_follows_its_source(project):
    copy("files", project)
    project.cli("assets", "reconcile")
    assert project.lines("out/totals.csv") == ["north,43900", "south,19950"]
    with (project.folder / "data/orders.csv").open("a") as orders:
        orders.write("1006,west,5\n")
    project.serve()
    until(lambda: "west,5" in project.lines("out/totals.csv"))


@pytest.fixture
def warehouse(project, monkeypatch):
    copy("warehouse", project)
    put_dbt_on_path(project, monkeypatch)
    return project


@pytest.mark.long
def test_the_warehouse_example_loads_its_source_and_builds_on_it(warehouse):
    warehouse.cli("assets", "reconcile")
    with duckdb.connect(str(warehouse.folder / "warehouse.duckdb")) as database:
        rows = database.execute("from fct_revenue order by region").fetchall()
    assert rows == [("north", 2, 439.0), ("south", 1, 45.5)]


@pytest.mark.long
def test_an_origin_reads_every_kind_of_node_and_parses_again_only_after_a_change(warehouse):
    warehouse.write(
        "dbt/models/thin.sql", "{{ config(materialized='ephemeral') }} from {{ ref('regions') }}"
    )
    warehouse.write(
        "dbt/snapshots/history.yml",
        """
        snapshots:
          - name: history
            relation: ref('thin')
            config: {unique_key: region_id, strategy: check, check_cols: all}
        """,
    )
    assets = warehouse.api.assets
    assert {status.asset: sorted(status.upstreams) for status in assets.status()} == {
        "shop.raw.orders": [],
        "shop.regions": [],
        "shop.stg_orders": ["shop.raw.orders"],
        "shop.thin": ["shop.regions"],
        "shop.history": ["shop.thin"],
        "shop.fct_revenue": ["shop.regions", "shop.stg_orders"],
    }
    assert [status.asset for status in assets.status(["label:dbt/finance"])] == ["shop.fct_revenue"]
    verbs = {
        p.asset: p.workflow or p.commands[0][1]
        for p in assets.preview_sync(["+shop.history", "+shop.stg_orders"])
    }
    assert verbs == {
        "shop.regions": "seed",
        "shop.history": "snapshot",
        "shop.stg_orders": "run",
        "shop.raw.orders": "load-orders",
    }

    (warehouse.folder / "resources/shop.yaml").write_text(
        (EXAMPLES / "warehouse/resources/shop.yaml").read_text().rpartition("---")[0]
    )
    for age, state in [(25, "DRIFTED"), (2, "READY"), (1, "READY")]:
        with duckdb.connect(str(warehouse.folder / "warehouse.duckdb")) as database:
            loaded = f"select now() - interval {age} hour as loaded_at"
            database.execute(
                f"create schema if not exists raw; create or replace table raw.orders as {loaded}"
            )
        assert assets.evaluate(["shop.raw.orders"])[0].state == state
    versions = warehouse.api.audit(type="asset.ready", asset="shop.raw.orders")
    assert [event.reason for event in versions] == ["conditions_hold", "version_changed"]
    assert len(warehouse.lines("calls")) == 1

    warehouse.write("dbt/models/thin.sql", "from {{ ref('nowhere') }}")
    (problem,) = warehouse.api.validate()
    assert "nowhere" in problem.message
