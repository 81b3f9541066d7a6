"""Imports run one way, as docs/architecture.md shows."""

import ast
from pathlib import Path

import pytest

import phenomolt

ROOT = Path(phenomolt.__file__).parent
# A part may import from the layers before its own.
LAYERS = [
    {"_core", "arrays", "findings", "progress", "text"},
    {"arguments", "declarations", "drawing", "files", "parallel"},
    {"folders", "inference", "storage", "tables"},
    {"formulas", "records"},
    {"modeling"},
    {"results"},
    {"hsmm", "molt", "telemetry"},
    {"loading", "studies"},
    {"report"},
    {"cli"},
    {"__main__"},
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
FILES = sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"})


def imports(node, in_function=False):
    """Each name that is imported from the package, in parts, and whether a function does it."""
    names = []
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    for name in names:
        if name.startswith("phenomolt."):
            yield name.split(".")[1:], in_function
    for child in ast.iter_child_nodes(node):
        yield from imports(child, in_function or isinstance(node, ast.FunctionDef))


@pytest.fixture(scope="module")
def found():
    return [
        (path.relative_to(ROOT), name, in_function)
        for path in FILES
        for name, in_function in imports(ast.parse(path.read_text(encoding="utf-8")))
    ]


def part_of(path):
    return path.parts[0].removesuffix(".py")


def test_every_part_has_a_layer():
    assert {part_of(path.relative_to(ROOT)) for path in FILES} | {"_core"} == RANK.keys()


def test_imports_run_one_way(found):
    # A result's plot() and report() import the drawing code when they are called.
    against = [
        f"{path} imports {'.'.join(name)}"
        for path, name, in_function in found
        if name[0] != part_of(path)
        and RANK[name[0]] >= RANK[part_of(path)]
        and not (in_function and name[0] == "report")
    ]
    assert not against


def test_private_names_stay_in_their_modules(found):
    private = [
        f"{path} imports {'.'.join(name)}"
        for path, name, _ in found
        if any(word.startswith("_") and word not in ("_core", "__version__") for word in name)
    ]
    assert not private
