"""Imports between packages point one way."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCE_ROOTS = ("edge", "trainer", "export")


def iter_imported_modules(path):
    """Yield the dotted name of every import, including those inside functions and TYPE_CHECKING blocks."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_package_name(module_name):
    return ".".join(module_name.split(".")[:2])


@pytest.fixture(scope="module")
def dependencies():
    """The packages that each subpackage or top-level module of the source imports."""
    graph = defaultdict(set)
    for root in SOURCE_ROOTS:
        for path in (ROOT / root).rglob("*.py"):
            package = get_package_name(".".join(path.relative_to(ROOT).with_suffix("").parts))
            graph[package] |= set(map(get_package_name, iter_imported_modules(path))) - {package}
    return dict(graph)


def test_packages_have_no_import_cycle(dependencies):
    order = list(graphlib.TopologicalSorter(dependencies).static_order())
    assert order.index("edge.errors") < order.index("edge.runtime") < order.index("edge.run")


@pytest.mark.parametrize(
    ("root", "forbidden_roots"),
    [
        ("edge", {"torch", "timm", "transformers", "trainer", "export", "testing", "benchmarks"}),
        ("trainer", {"export", "testing", "benchmarks"}),
        ("export", {"testing", "benchmarks"}),
    ],
)
def test_lower_layer_does_not_import_a_higher_one(dependencies, root, forbidden_roots):
    imported = set().union(*(names for package, names in dependencies.items() if package.startswith(f"{root}.")))
    imported_roots = {name.split(".")[0] for name in imported}
    assert "numpy" in imported_roots
    assert imported_roots & forbidden_roots == set()


def test_only_commands_import_the_cli_module(dependencies):
    importers = {package for package, names in dependencies.items() if "edge.cli" in names}
    commands = {
        f"{root}.{path.stem}"
        for root in SOURCE_ROOTS
        for path in (ROOT / root).glob("*.py")
        if '__name__ == "__main__"' in path.read_text()
    }
    assert importers == commands


def test_tests_import_neither_other_tests_nor_benchmarks():
    imported_roots = {
        name.split(".")[0] for path in (ROOT / "tests").rglob("*.py") for name in iter_imported_modules(path)
    }
    assert "testing" in imported_roots
    assert imported_roots & {"tests", "benchmarks"} == set()
