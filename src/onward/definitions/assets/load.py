"""Reading the files in `resources/` into models, each with the place it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from onward.definitions.assets import models
from onward.definitions.assets.models import LACKED
from onward.definitions.fields import M, Model
from onward.definitions.folders import list_folder
from onward.definitions.model_errors import validate
from onward.definitions.problems import Finding, InvalidDefinition, Location, Problem
from onward.definitions.scalars import as_typed, describe, is_null
from onward.definitions.yaml_files import Document, read_documents, short_path
from onward.errors import did_you_mean

MAX_RESOURCES = 100_000

T = TypeVar("T", covariant=True)


class Place(NamedTuple):
    """Somewhere in a file, and the set that problems found there go to."""

    document: Document
    location: Location
    problems: set[Problem]

    def at(self, *parts: str | int) -> "Place":
        return Place(self.document, (*self.location, *parts), self.problems)

    def report(self, message: str, severity: str = "error") -> None:
        self.problems.update(self.document.problems([Finding(self.location, message, severity)]))

    def validate(self, model: type[M], tree: Any) -> M | None:
        findings: list[Finding] = []
        result = validate(model, tree, findings, self.location)
        if findings:
            self.problems.update(self.document.problems(findings))
        return result

    def __str__(self) -> str:
        return f"{self.document.file}:{self.document.line_of(self.location)}"


@dataclass(frozen=True, slots=True)
class Placed(Generic[T]):
    spec: T
    place: Place


Conditions = list[Placed[models.Condition]]
Sync = Placed[models.CommandSync | models.WorkflowSync]


@dataclass
class Resources:
    """All that the files in `resources/` define, by kind and name, and their problems.

    One that is there but invalid keeps its name, as None or empty, so nobody calls it unknown.
    """

    problems: set[Problem] = field(default_factory=set)
    assets: dict[str, Placed[models.AssetSpec]] = field(default_factory=dict)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    conditions: dict[str, Conditions] = field(default_factory=dict)
    syncs: dict[str, Sync | None] = field(default_factory=dict)
    connections: dict[str, Placed[Model] | None] = field(default_factory=dict)
    origins: dict[str, Placed[models.OriginSpec] | None] = field(default_factory=dict)


def read_resources(folder: Path, project: Path) -> Resources:
    resources = Resources()
    seen: dict[tuple[str, str], Place] = {}
    found = list_folder(folder, project)
    resources.problems.update(found.passed_over, found.failures)
    for path in map(Path, found.files):
        try:
            documents = read_documents(path, project)
        except InvalidDefinition as invalid:
            resources.problems.update(invalid.problems)
            continue
        if not documents:
            empty = Problem(short_path(path, project), 1, "the file is empty", "warning")
            resources.problems.add(empty)
        for document in documents:
            place = Place(document, (), resources.problems)
            if len(seen) >= MAX_RESOURCES:
                place.report(f"over the limit of {MAX_RESOURCES:,} resources")
                return resources
            resources.problems.update(document.duplicates)
            _add(resources, place, seen)
    return resources


def _add(resources: Resources, place: Place, seen: dict[tuple[str, str], Place]) -> None:
    tree = place.document.tree
    if isinstance(tree, dict) and tree.get("kind") == "Identity":
        place.at("kind").report(f"the kind 'Identity' {LACKED}")
        return
    if (resource := place.validate(models.Resource, tree)) is None:
        return
    kind, name, here = resource.kind, resource.metadata.name, place.at("metadata", "name")
    if (first := seen.setdefault((kind, name), here)) is not here:
        here.report(f"duplicate name: the {kind} '{name}' is also defined at {first}")
        return
    place, spec = place.at("spec"), {} if is_null(resource.spec) else resource.spec
    if kind == "Asset":
        asset = place.validate(models.AssetSpec, spec) or models.AssetSpec()
        resources.assets[name] = Placed(asset, place)
        resources.labels[name] = resource.metadata.labels
    elif kind == "Conditions":
        resources.conditions[name] = read_conditions(spec, place)
    elif kind == "Sync":
        resources.syncs[name] = read_sync(spec, place)
    elif kind == "Connection":
        resources.connections[name] = _typed(models.CONNECTION_TYPES, spec, place)
    else:
        origin = place.validate(models.OriginSpec, spec)
        resources.origins[name] = Placed(origin, place) if origin else None


def read_conditions(tree: Any, place: Place) -> Conditions:
    if not isinstance(tree, list) or not tree:
        place.report("expected a list of at least one condition, as '- type: ...'")
        return []
    read = (_typed(models.CONDITION_TYPES, item, place.at(i)) for i, item in enumerate(tree))
    conditions = [condition for condition in read if condition]
    names = set()
    for condition in conditions:
        if condition.spec.name is not None and condition.spec.name in names:
            condition.place.at("name").report(f"duplicate name: condition '{condition.spec.name}'")
        names.add(condition.spec.name)
    return conditions


def read_sync(tree: Any, place: Place) -> Sync | None:
    sync: models.CommandSync | models.WorkflowSync | None
    if isinstance(tree, dict) and "workflow" in tree:
        sync = place.validate(models.WorkflowSync, tree)
    else:
        sync = place.validate(models.CommandSync, tree)
    return Placed(sync, place) if sync else None


def _typed(types: Mapping[str, type[M]], tree: Any, place: Place) -> Placed[M] | None:
    if not isinstance(tree, dict) or "type" not in tree:
        place.report(f"expected a mapping with a 'type' ({', '.join(types)}), not {describe(tree)}")
        return None
    name = str(as_typed(tree["type"]))
    if name.lower() in ("bigquery", "snowflake"):
        place.at("type").report(f"the connection type '{name}' {LACKED}")
    elif name not in types:
        place.at("type").report(f"unknown type '{name}'{did_you_mean(name, types)}")
    elif spec := place.validate(types[name], tree):
        return Placed(spec, place)
    return None
