"""`graphlabel.check()` against what the driver really refuses, and on small programs whose faults are known."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.labelling.support import device_environment

PROGRAMS = Path(__file__).with_name("programs")
FAULTS = (PROGRAMS / "faults.py").read_text()
CASES = {
    node.name: range(node.lineno, node.end_lineno + 1)
    for node in ast.parse(FAULTS).body
    if any(getattr(decorator, "id", None) == "case" for decorator in getattr(node, "decorator_list", ()))
}


def output_of(program, *arguments):
    command = [sys.executable, PROGRAMS / program, *arguments]
    done = subprocess.run(command, env=device_environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "[fault]" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def test_a_statement_is_blamed_if_and_only_if_its_capture_fails():
    fails, blamed = output_of("statements.py", "plain"), output_of("statements.py", "checked")
    assert 100 < sum(fails.values()) < len(fails) - 100
    assert blamed == {statement: [1, 2] if failed else [2] for statement, failed in fails.items()}


@pytest.fixture(scope="module")
def reports():
    return output_of("faults.py")


def comments(case):
    """The line and the words of each comment that is an answer for this case."""
    for number, line in enumerate(FAULTS.splitlines(), 1):
        found = re.search(r"\S  # (?:(\w+): )?((?:fault|hint) \w+|[a-z]+)$", line)
        if found and (found[1] == case if found[1] else number in CASES[case]):
            yield number, found[2]


@pytest.mark.parametrize("case", CASES)
def test_a_program_gets_the_faults_that_its_comments_name(reports, case):
    faults, expected = reports[case]["faults"], set(comments(case))
    found = {(fault["line"], f"{'fault' if fault['certain'] else 'hint'} {fault['code']}") for fault in faults}
    related = {(place["line"], place["role"]) for fault in faults for place in fault["related"]}
    assert found == {answer for answer in expected if " " in answer[1]}
    assert expected - found <= related
    is_certain = any(fault["certain"] for fault in faults)
    error = reports[case]["error"]
    if case == "seeding_inside_a_capture":  # No op sees it, so torch's own error ends the program.
        assert error.startswith("AssertionError: ") and "seed" in error
    else:
        assert error == ("AssertionError: None" if is_certain else None)
