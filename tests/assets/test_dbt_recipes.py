"""What changes a dbt model's recipe, and what does not."""

import pytest

from onward.definitions.assets.dbt_recipes import Recipes

MACROS = {
    "gross": "{{ tax() }}",
    "tax": "{{ var('rate') }} {{ env_var('REGION') }}",
    "unused": "{{ var('other') }}",
}


def recipe(macros=None, variables=None, env=None, config=None, **keys):
    node = {
        "resource_type": "model",
        "package_name": "shop",
        "raw_code": "select {{ gross() }}",
        "relation_name": "main.orders",
        "description": "",
        "columns": {},
        "config": {"materialized": "table", **(config or {})},
    } | keys
    manifest = {
        "metadata": {"adapter_type": "duckdb", "project_name": "shop"},
        "nodes": {"model.shop.orders": node},
        "sources": {},
        "macros": {
            name: {"name": name, "package_name": "shop", "macro_sql": text}
            for name, text in (MACROS | (macros or {})).items()
        },
    }
    return Recipes(manifest, [{"rate": 1} | (variables or {})], env or {}, "dev").of(node)


@pytest.mark.parametrize(
    "change",
    [
        {"macros": {"tax": "7"}},
        {"macros": {"duckdb__tax": "7"}},
        {"macros": {"materialization_table_duckdb": "create"}},
        {"variables": {"rate": 2}},
        {"variables": {"shop": {"rate": 2}}},
        {"env": {"REGION": "eu"}},
        {"config": {"materialized": "view"}},
        {"config": {"post-hook": [{"sql": "analyze"}]}},
        {"relation_name": "other.orders"},
    ],
    ids=str,
)
def test_what_decides_the_rows_changes_it(change):
    assert recipe(**change) != recipe()


@pytest.mark.parametrize(
    "change",
    [
        {"macros": {"unused": "7"}},
        {"variables": {"other": 2}},
        {"env": {"OTHER": "eu"}},
        {"config": {"tags": ["daily"], "meta": {"owner": "finance"}, "docs": {"show": False}}},
        {"description": "One row for each order."},
    ],
    ids=str,
)
def test_nothing_else_does(change):
    assert recipe(**change) == recipe()


def test_a_description_counts_where_it_is_written_to_the_database():
    config = {"persist_docs": {"relation": True}}
    assert recipe(config=config, description="Orders.") != recipe(config=config)
