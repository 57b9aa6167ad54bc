"""The packages keep to their layers, are all shipped, and start fast."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT


def imported_by(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_trace_tools_needs_no_torch_and_no_terminal():
    assert not set(imported_by("trace_tools")) & {
        "torch",
        "cuda",
        "nvtx",
        "click",
        "rich",
        "graphlabel",
        "graphlabel_cli",
    }


@pytest.mark.parametrize("package", ["graphlabel", "trace_tools", "cli", "samples"])
def test_the_product_never_imports_the_simulator(package):
    assert "tests" not in set(imported_by(package))


@pytest.mark.parametrize("module", ["graphlabel", "graphlabel_cli.main"])
def test_starting_imports_nothing_heavy(module):
    program = f"import sys, {module}; print(*{{'torch', 'numpy', 'cuda', 'rich', 'msgspec'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"
