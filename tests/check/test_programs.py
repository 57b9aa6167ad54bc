"""Programs with known answers: those in `programs/`, and the snippets of the guide."""

import json
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from graphlabel._check.report import FaultCode
from tests import null_device
from tests.labelling.support import device_environment
from tests.support import ROOT

pytestmark = null_device.required()

HERE = Path(__file__).resolve().parent
GUIDE = (ROOT / "docs/guide/check.md").read_text()
SNIPPETS = dict(re.findall(r"^### `(\w+)`\n.*?```diff\n(.*?)```", GUIDE, re.DOTALL | re.MULTILINE))

#: By the program's number. Each fault has its code, whether it is certain, its line, its module's class, the roles and
#: lines of places that must be related to it, and words of its message.
ANSWERS = {
    1: [
        ("sync", True, 12, "Router", {}, ".item()"),
        ("sync", True, 22, "Head", {}, "condition"),
        ("sync", True, 24, "Head", {}, "boolean mask"),
    ],
    2: [("pageable_copy", True, 7, "Normalize", {}, "pageable")],
    3: [("unjoined_stream", True, 15, "Block", {"forked": 13}, "never joins")],
    4: [("other_thread", True, 14, None, {}, "ThreadPoolExecutor")],
    5: [("frozen_value", True, 13, None, {"changed": 28}, "learning rate was 0.1")],
    6: [("frozen_value", False, 13, "Decoder", {"changed": 14}, "self.position was 3")],
    7: [("freed_input", True, 11, None, {"read": 9, "replayed": 12}, "[8, 64]")],
    8: [("freed_input", True, 10, "Positions", {"called": 21, "read": 11, "replayed": 23}, "[8, 1]")],
    9: [("cpu_op", False, 7, "Noise", {"used": 8}, "rand")],
    10: [("freed_input", True, 13, None, {"made": 10, "freed": 18}, "pinned")],
    11: [("overwritten_output", False, 14, None, {"made": 9, "overwritten": 13}, "overwrites")],
    12: [("graph_skipped", True, 6, None, {}, "one of its inputs")],
    13: [("rerecorded", False, 7, None, {}, "6 recordings")],
    14: [("rerecorded", True, 8, None, {"moved": 10}, "5 recordings in 6 calls of this region, because 0.weight")],
    15: [("graph_split", False, 7, None, {}, "2 graphs")],
    16: [],
    17: [],
}
PROGRAMS = {int(file.name[:2]): file for file in (HERE / "programs").glob("*.py")}
COMPILED = (12, 13, 14, 15)


def run_each(files, cache):
    environment = device_environment() | {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    command = [sys.executable, HERE / "run_each.py", *files]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0 and "[fault]" not in done.stderr, done.stderr
    return {Path(file).stem: result for file, result in json.loads(done.stdout).items()}


def snippet(code, kept):
    """One side of the guide's diff, after the lines that all snippets start with."""
    start = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1]
    return start + "".join(line[1:] + "\n" for line in SNIPPETS[code].splitlines() if line[:1] in ("", " ", kept))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def results(folder):
    for code in SNIPPETS:
        (folder / f"broken_{code}.py").write_text(snippet(code, "-"))
        (folder / f"mended_{code}.py").write_text(snippet(code, "+"))
    return run_each([*sorted(PROGRAMS.values()), *sorted(folder.glob("*.py"))], folder / "cache")


def assert_is_answer(result, number, file, shift=0):
    for fault, (code, certain, line, module, related, words) in zip(result["faults"], ANSWERS[number], strict=True):
        assert (fault["code"], fault["certain"], fault["module"]) == (code, certain, module)
        assert (fault["file"], fault["line"]) == (str(file), line + shift)
        assert fault["source"] == file.read_text().splitlines()[fault["line"] - 1].strip()
        assert related.items() <= {place["role"]: place["line"] - shift for place in fault["related"]}.items()
        assert words in fault["message"]
    assert result["passed"] == (not any(fault["certain"] for fault in result["faults"]))


@pytest.mark.parametrize("number", ANSWERS)
def test_a_program_gets_its_answer(results, number):
    assert_is_answer(results[PROGRAMS[number].stem], number, PROGRAMS[number])


def test_a_warm_cache_gives_the_same_answer_and_code_that_has_moved_gets_its_new_line(results, folder, tmp_path):
    moved = {number: tmp_path / f"moved_{number}.py" for number in (12, 15)}
    for number, file in moved.items():
        file.write_text("\n\n" + PROGRAMS[number].read_text())
    entries = set(folder.glob("cache/fxgraph/*/*/*"))
    warm = run_each([*(PROGRAMS[number] for number in COMPILED), *moved.values()], folder / "cache")
    assert len(set(folder.glob("cache/fxgraph/*/*/*")) - entries) == len(moved)
    for number in COMPILED:
        assert_is_answer(warm[PROGRAMS[number].stem], number, PROGRAMS[number])
    for number, file in moved.items():
        assert_is_answer(warm[file.stem], number, file, shift=2)


@pytest.mark.parametrize("code", typing.get_args(FaultCode))
def test_the_guide_shows_each_code_broken_and_mended(results, code):
    (fault,) = results[f"broken_{code}"]["faults"]
    assert fault["code"] == code
    assert fault["source"].endswith("# fault" if fault["certain"] else "# hint")
    assert results[f"mended_{code}"] == {"passed": True, "faults": []}
