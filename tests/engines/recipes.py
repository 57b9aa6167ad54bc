"""Runs the commands of docs/guide/engines.md on the null device, and reads what they leave."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import graphlabel
from tests import null_device
from tests.labelling.support import read_trace
from tests.support import ROOT

GUIDE = ROOT / "docs/guide/engines.md"

# Besides the null device's variables, a network of its own keeps an engine on loopback: some of its sockets would
# listen on every interface. It also frees the guide's ports. With process ids of its own, nothing outlives the recipe.
_ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *(sys.executable, Path(__file__).with_name("loopback.py")),
]

_SCRIPT = """
set -e
{serve} > server.log 2>&1 &
until grep -q '{ready}' server.log; do kill -0 $!; sleep 1; done
{profile}
"""


class Engine(NamedTuple):
    #: The heading of its recipe, and the variable that names its environment.
    heading: str
    variable: str
    #: What follows the guide's MODEL: a tiny model needs no tokenizer, and few graphs.
    flags: str
    #: In its log, once it serves.
    ready: str
    request: str
    settings: dict

    @property
    def environment(self):
        return (ROOT / os.environ.get(self.variable, f".venv-{self.heading.lower()}")).absolute()


def commands_under(heading):
    section = GUIDE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [block.strip() for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)]


def serve(engine, home, name, model, *, flags="", labels=True, then="", path=(), **settings):
    """Starts the server, and profiles a request. Runs with the same `home` share their caches."""
    start, profile = commands_under(engine.heading)
    start = start.replace("MODEL", f"{_model_folder(home, model)} {engine.flags} {flags}")
    script = _SCRIPT.format(
        serve=start if labels else start.removeprefix("GRAPHLABEL=1 "),
        ready=engine.ready,
        profile=profile.replace("# Send some requests.", engine.request) + "\n" + then,
    )
    return Served(home / name, *_run(engine, home, home / name, script, path, settings))


def check(engine, home, name, model, *, flags="", path=(), **settings):
    """Starts the server under `graphlabel check`, sends it a request and stops it. Returns the report and the log."""
    start = commands_under(engine.heading)[0].replace("GRAPHLABEL=1", "python -m cli check -o faults.json")
    script = _SCRIPT.format(
        serve=start.replace("MODEL", f"{_model_folder(home, model)} {engine.flags} {flags}"),
        ready=engine.ready,
        profile=f"{engine.request}\nkill $!\nwait $! || true",
    )
    log, _ = _run(engine, home, home / name, script, path, settings)
    return json.loads((home / name / "faults.json").read_text()), log


def _model_folder(home, model):
    folder = home / "models" / model["model_type"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(model))
    return folder


def _run(engine, home, folder, script, path, settings):
    folder.mkdir()
    environment = null_device.environment(engine.environment / "bin/python", lost=range(3))
    environment |= engine.settings | settings
    environment |= {
        "PATH": f"{engine.environment / 'bin'}{os.pathsep}{environment['PATH']}",
        # An environment that is reused may have another checkout installed.
        "PYTHONPATH": os.pathsep.join(map(str, [environment["PYTHONPATH"], *path, ROOT])),
        "HOME": str(home),
        "TORCHINDUCTOR_CACHE_DIR": str(home / "inductor"),
        "TRITON_CACHE_DIR": str(home / "triton"),
        "COLUMNS": "160",
        "no_proxy": "*",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # With it, each start would take minutes more.
    command = [*_ISOLATED, "bash", "-c", script.replace("/tmp/traces", str(folder / "traces"))]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    log = (folder / "server.log").read_text()
    (folder / "output.txt").write_text(done.stdout)
    assert done.returncode == 0, f"{log[-3000:]}\n{done.stderr}"
    return log, done.stdout


class Kernel(NamedTuple):
    name: str
    path: str
    replayed: bool


class Served:
    def __init__(self, folder, log, output):
        self.log, self.output = log, output
        (self.trace,) = [*folder.glob("traces/*rank*.json.gz")] or folder.glob("traces/*.trace.json.gz")
        self.summary = graphlabel.summarize(self.trace).to_dict()
        self.warnings = {warning["code"] for warning in self.summary["warnings"]}
        self.rows = {"/".join(row["path"]): row for row in self.summary["labels"]}
        graphlabel.annotate(self.trace, annotated := folder / "annotated.json")
        events = [event for event in read_trace(annotated)["traceEvents"] if event.get("cat") == "kernel"]
        events.sort(key=lambda event: event["ts"])
        self.kernels = [
            Kernel(event["name"], _below_step(event["args"].get("label", "")), bool(event["args"].get("graph id")))
            for event in events
        ]

    def paths_of(self, pattern):
        """In running order, the paths of the kernels whose names match."""
        return [kernel.path for kernel in self.kernels if re.search(pattern, kernel.name)]

    def calls(self):
        """By module path, over all steps."""
        total = defaultdict(int)
        for path, row in self.rows.items():
            total[_below_step(path)] += row["calls"]
        return total


def _below_step(path):
    """The engines put a range around each step, and SGLang several."""
    found = re.search(r"(^|/)((model|logits_processor)(/.*)?)$", path)
    return found[2] if found else ""


def assert_repeats(paths, one_step):
    """The paths are those of one step after another. The profile may end in the middle of one."""
    assert len(paths) >= 2 * len(one_step)
    assert paths == (one_step * len(paths))[: len(paths)]
