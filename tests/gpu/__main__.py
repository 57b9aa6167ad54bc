"""`make test-gpu`: runs all that a GPU can tell us, and writes one archive of the results.

The quickest and most telling checks come first, and the archive is written even if the run is cut short. On a machine
with no GPU it runs on the null device, and says so.
"""

import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests import null_device
from tests.null_device.plugin import has_nvidia_driver

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
#: Any other test file runs after these.
FIRST = ["test_labels.py", "test_driver.py", "test_samples.py", "test_run.py", "test_llama.py"]


def run_checks(folder, pytest_arguments):
    """Returns whether all passed."""
    environment = dict(os.environ) if has_nvidia_driver() else null_device.environment()
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(ROOT)]))
    with open(folder / "doctor.json", "w") as report:
        command = [sys.executable, "-m", "cli", "doctor", "--format", "json"]
        doctor = subprocess.call(command, cwd=ROOT, env=environment, stdout=report)
    print("graphlabel doctor:", "FAILED" if doctor else "finished", flush=True)

    (folder / "recordings").mkdir()
    files = [
        *(HERE / name for name in FIRST),
        *sorted(path for path in HERE.glob("test_*.py") if path.name not in FIRST),
    ]
    command = [sys.executable, "-u", "-m", "pytest", *files, "-v", "-rA", f"--junitxml={folder / 'results.xml'}"]
    # pytest chooses the device itself, so it gets the plain environment.
    environment = os.environ | {"GRAPHLABEL_TEST_RECORDINGS": str(folder / "recordings")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with (
        open(folder / "results.txt", "w") as log,
        subprocess.Popen([*command, *pytest_arguments], cwd=ROOT, env=environment, **pipes) as tests,
    ):
        # After Ctrl-C, pytest reports on what has run. So we go on reading.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: tests.send_signal(signal.SIGINT))
        for line in tests.stdout:
            print(line, end="", flush=True)
            log.write(line)
    return not doctor and not tests.returncode


def main(archive, *pytest_arguments):
    with tempfile.TemporaryDirectory() as folder:
        try:
            passed = run_checks(Path(folder), pytest_arguments)
        finally:
            with tarfile.open(archive, "w:gz") as packed:
                packed.add(folder, "graphlabel-gpu")
            device = "this machine's GPU" if has_nvidia_driver() else "the null device, a simulator: no GPU ran"
            print(f"Wrote {archive} ({os.path.getsize(archive) / 1e6:.1f} MB), from {device}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
