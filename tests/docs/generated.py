"""The parts of the docs that come from the product. `python -m tests.docs.generated` writes them afresh."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.docs.api_reference import with_every_name
from tests.support import COMMAND, ROOT
from trace_tools.model import warnings

_SESSION = re.compile(r"```console\n\$ graphlabel ([^\n]*)\n.*?```", re.DOTALL)
_STAGES = {
    "Reading": warnings.READING,
    "Labelling": warnings.LABELS,
    "Steps": warnings.STEPS,
    "Figures": warnings.FIGURES,
    "Several files, and output": warnings.FILES,
    "`graphlabel memory`": warnings.MEMORY,
    "`graphlabel run`": warnings.RUN,
}


def with_real_output(text):
    """Runs each `console` block's command beside the samples, 100 columns wide, and puts its output below it."""

    def session(block):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "samples").symlink_to(ROOT / "samples")
            done = subprocess.run(
                [COMMAND, *shlex.split(block[1])],
                cwd=folder,
                env=os.environ | {"COLUMNS": "100"},
                capture_output=True,
                text=True,
                check=True,
            )
        return f"```console\n$ graphlabel {block[1]}\n{done.stdout}{done.stderr}```"

    return _SESSION.sub(session, text)


def with_every_warning(text):
    """Everything from the first heading on is the warnings' own text."""
    sections = [text.partition("\n## ")[0].rstrip()]
    for title, stage in _STAGES.items():
        rows = [f"| `{code}` | *n* {unit}s {message} |" for code, (unit, message) in stage.items()]
        rows = [row.replace(": |", ": *the files, by name* |") for row in rows]
        sections.append("\n".join([f"## {title}", "", "| Code | Message |", "|---|---|", *rows]))
    return "\n\n".join(sections) + "\n"


PAGES = {
    "docs/guide/compare.md": with_real_output,
    "docs/reference/summarize.md": with_real_output,
    "docs/tutorial.md": with_real_output,
    "docs/reference/python.md": with_every_name,
    "docs/reference/warnings.md": with_every_warning,
}

if __name__ == "__main__":
    for name, refresh in PAGES.items():
        (ROOT / name).write_text(refresh((ROOT / name).read_text()))
