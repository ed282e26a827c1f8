"""What an Origin makes of a dbt project's files and nodes, with no dbt."""

import pytest
from shop import Shop

from onward.definitions.assets.compile import compile_graph
from onward.definitions.assets.dbt_files import project_files
from onward.definitions.assets.dbt_manifest import DbtNode
from onward.definitions.problems import InvalidDefinition
from onward.definitions.settings.model import Settings


@pytest.fixture
def shop(project):
    return Shop(project)


def graph_of(shop, *nodes):
    return compile_graph(shop.project.folder, Settings(), lambda _: list(nodes), {}.get)


@pytest.mark.parametrize("path", ["seeds/Rates.CSV", "models/A.SQL", "analyses/a.sql"])
def test_each_file_that_dbt_parses_is_watched(shop, path):
    shop.write(path, "")
    folder = shop.project.folder
    assert folder / "dbt" / path in project_files(folder / "dbt", folder)


def test_a_source_with_no_freshness_is_checked_again(shop):
    relation = ["shop", "main", "loads"]
    node = DbtNode("raw.loads", "source", "", table="shop.main.loads", relation=relation)
    assert graph_of(shop, node).assets["shop.raw.loads"].interval_seconds == 15 * 60


def test_a_variable_that_is_set_but_hidden_from_dbt_is_warned_of(shop, monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    shop.models(a="{{ env_var('REGION', 'us') }} {{ env_var('PATH') }} {{ env_var('NOT_SET') }}")
    [warning] = graph_of(shop).warnings
    assert "models/a.sql reads REGION" in warning.message
    assert 'REGION: "${REGION}"' in warning.message

    file = shop.project.folder / "resources/shop.yaml"
    given = "  env: {REGION: '${REGION}'}\n  projectDir"
    file.write_text(file.read_text().replace("  projectDir", given))
    assert not graph_of(shop).warnings


def test_two_nodes_of_one_name_are_both_named(shop):
    nodes = (DbtNode("a", "ephemeral", "", f"model.{package}.a") for package in ("shop", "utils"))
    with pytest.raises(InvalidDefinition, match=r"model\.shop\.a and model\.utils\.a would both"):
        graph_of(shop, *nodes)
