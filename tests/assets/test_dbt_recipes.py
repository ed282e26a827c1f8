"""What changes a dbt model's recipe, and what does not."""

import pytest

from onward.definitions.assets.dbt_recipes import Recipes

MACROS = {
    "gross": "{{ adapter.dispatch('tax', 'utils')() }}",
    "tax": "{{ var('rate') }} {{ env_var('REGION') }}",
    "unused": "{{ var('other') }}",
}


def recipe(macros=None, variables=None, env=None, config=None, target="dev", **keys):
    project = {"name": "shop", "vars": {"rate": 1} | (variables or {})} | keys.pop("project", {})
    configs = [project, *keys.pop("packages", ())]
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
    return Recipes(manifest, configs, env or {}, target).of(node)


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
        {"target": "prod"},
        {"project": {"dispatch": [{"macro_namespace": "utils", "search_order": ["shop"]}]}},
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
        {"project": {"dispatch": [{"macro_namespace": "audit", "search_order": ["shop"]}]}},
        {"description": "One row for each order."},
    ],
    ids=str,
)
def test_nothing_else_does(change):
    assert recipe(**change) == recipe()


def test_a_description_counts_where_it_is_written_to_the_database():
    config = {"persist_docs": {"relation": True}}
    assert recipe(config=config, description="Orders.") != recipe(config=config)


@pytest.mark.parametrize(
    ("code", "is_read"),
    [
        ("{{ pivot({'eu': {'de': 19}}, var('x')) }}", True),
        ("{% set rates = [{'eu': {'de': 19}}, var('x')] %}", True),
        ("""{{ matches('%}', "it's }}", var('x')) }}""", True),
        ("-- it's {# Ann's #} {{ var('x') }}", True),
        ("{# {{ var('x') }} #}", False),
        ("{{ this }} var('x') {{ this }}", False),
    ],
)
def test_a_variable_counts_wherever_jinja_reads_it(code, is_read):
    before, after = (recipe(raw_code=code, variables={"x": value}) for value in (1, 2))
    assert (before != after) == is_read


def test_a_new_package_with_variables_of_its_own_changes_nothing():
    scoped, package = {"shop": {"rate": 2}}, {"name": "audit", "vars": {"level": 1}}
    assert recipe(variables=scoped, packages=[package]) == recipe(variables=scoped)
