"""Imports run one way, a type's name means one thing, and starting is fast."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support import ROOT

#: Each part may import only the parts on later lines.
LAYERS = [
    ["graphlabel_cli"],
    ["graphlabel"],
    ["graphlabel._run", "graphlabel._doctor"],
    ["graphlabel._check"],
    ["graphlabel._api"],
    ["graphlabel._hooks"],
    ["graphlabel._capture"],
    ["graphlabel._core", "graphlabel._driver"],
    ["graphlabel._torch_private"],
    ["trace_tools.api"],
    ["trace_tools.render", "trace_tools.annotate"],
    ["trace_tools.analyse"],
    ["trace_tools.attribute"],
    ["trace_tools.read"],
    ["trace_tools.model"],
    ["trace_tools.util"],
    ["trace_tools"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
FOLDERS = {"graphlabel": "graphlabel", "trace_tools": "trace_tools", "cli": "graphlabel_cli"}
FILES = {
    ".".join((package, *path.relative_to(ROOT / folder).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder, package in FOLDERS.items()
    for path in (ROOT / folder).rglob("*.py")
}
TREES = {module: ast.parse(path.read_text()) for module, path in FILES.items()}


def imports(module):
    """Every module that it imports, be that at its top, in a function or under TYPE_CHECKING."""
    package = module.split(".") if FILES[module].name == "__init__.py" else module.split(".")[:-1]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) - node.level + 1] if node.level else []
            source = ".".join(filter(None, [*above, node.module]))
            yield from (f"{source}.{a.name}" if f"{source}.{a.name}" in FILES else source for a in node.names)


IMPORTS = {module: set(imports(module)) for module in FILES}


def part_of(module):
    part = ".".join(module.split(".")[:2])
    return "graphlabel_cli" if module.startswith("graphlabel_cli") else part


def test_imports_run_one_way():
    wrong = [
        f"{module} imports {imported}"
        for module in FILES
        for imported in IMPORTS[module] & FILES.keys()
        if part_of(imported) != part_of(module) and LEVEL[part_of(imported)] <= LEVEL[part_of(module)]
    ]
    assert wrong == []


def test_no_files_import_each_other_in_a_circle():
    graphlib.TopologicalSorter({module: IMPORTS[module] & FILES.keys() for module in FILES}).prepare()


def test_trace_tools_needs_no_torch_and_no_terminal():
    used = {name.partition(".")[0] for module in FILES if module.startswith("trace_tools") for name in IMPORTS[module]}
    assert not used & {"torch", "cuda", "nvtx", "click", "rich"}


def test_the_product_never_imports_the_tests():
    assert [module for module in FILES if any(name.startswith("tests") for name in IMPORTS[module])] == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


@pytest.mark.parametrize("module", ["graphlabel", "graphlabel_cli.main"])
def test_starting_imports_nothing_heavy(module):
    # An older cuda-bindings has Python import `cuda` at every start.
    heavy = "{'torch', 'numpy', 'cuda', 'rich', 'msgspec'} - set(sys.modules)"
    program = f"import sys; heavy = {heavy}; import {module}; print(*heavy & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"
