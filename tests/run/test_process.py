"""The program sees, and is seen, as it would be under plain Python. Plain Python gives the expected values."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import sys
import zipapp

import pytest

from tests.run.support import COMMAND, run_in, script, traces_in

# Without -o the command becomes the program; with it, it waits for the program.
both_ways = pytest.mark.parametrize("options", [[], ["-o", "trace.json"]], ids=["alone", "profiled"])

VIEW = """
import sys
modules = sorted(sys.modules)
import os, signal
main = sys.modules["__main__"]
print(sys.argv, sys.path, sys.flags, __name__, main.__file__, __spec__ and __spec__.name, type(__loader__), __package__)
print(modules, getattr(sys.modules.get("sitecustomize"), "__file__", None), sys._getframe().f_back is None)
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), [signal.getsignal(n) for n in range(1, 32)])
print(sorted(os.listdir("/dev/fd")), os.getcwd(), repr(sys.stdin.read()))
"""
ARGUMENTS = ["-o", "x", "--help", "--", "-m", "", "two words", "é\n", os.fsdecode(b"\xff")]


def assert_same_as_python(folder, options, line, env=None, text="typed\n"):
    plain = subprocess.run([sys.executable, *line], cwd=folder, env=env, input=text, capture_output=True, text=True)
    ours = run_in(folder, *options, *line, env=env, input=text)
    assert plain.stdout or plain.stderr
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert ours.stderr.partition("warning [nothing_to_profile]")[0] == plain.stderr


@both_ways
@pytest.mark.parametrize("program", [["app/view.py"], ["-m", "app.view"], ["-m", "app"], ["app"], ["app.pyz"]], ids=str)
def test_the_program_sees_itself_as_without_us(tmp_path, options, program):
    script(tmp_path, VIEW, name="app/view.py")
    script(tmp_path, VIEW, name="app/__main__.py")
    zipapp.create_archive(tmp_path / "app")
    assert_same_as_python(tmp_path, options, program + ARGUMENTS)


def test_a_script_on_standard_input(tmp_path):
    assert_same_as_python(tmp_path, [], ["-", "a"], text="import sys; print(sys.argv, sys.path)")


@pytest.mark.parametrize("theirs", ["print('theirs ran')", "import no_such_module"])
def test_an_existing_sitecustomize_runs_once_and_is_the_one_imported(tmp_path, theirs):
    # The command is a Python process too.
    script(tmp_path, f"import sys\nif 'run' not in sys.argv: {theirs}", name="site/sitecustomize.py")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert_same_as_python(tmp_path, [], [script(tmp_path, VIEW)], environment)


@both_ways
@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit(7)",
        "os._exit(3)",
        "1 / 0",
        "raise KeyboardInterrupt",
        "os.kill(os.getpid(), 9)",
        "os.kill(os.getpid(), 15)",
    ],
)
def test_it_ends_as_the_program_does(tmp_path, options, ending):
    assert_same_as_python(tmp_path, options, [script(tmp_path, "import os, sys; print(1, flush=True)", ending)])


def test_a_missing_module_is_pythons_own_error(tmp_path):
    assert_same_as_python(tmp_path, [], ["-m", "no_such_module"])


@both_ways
def test_ignored_signals_and_open_files_are_inherited(tmp_path, options):
    def as_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    program = "import os, signal, sys; print(*(signal.getsignal(n).name for n in (signal.SIGHUP, signal.SIGCHLD)))"
    with open(tmp_path / "out", "w") as file:
        name = script(tmp_path, program, f"os.write({file.fileno()}, b'x'); sys.exit(4)")
        done = run_in(tmp_path, *options, name, pass_fds=[file.fileno()], preexec_fn=as_nohup)
    assert (done.returncode, done.stdout, (tmp_path / "out").read_text()) == (4, "SIG_IGN SIG_IGN\n", "x")


@both_ways
def test_commands_and_shell_scripts(tmp_path, options):
    (tmp_path / "python").mkdir()  # As a checkout called vllm would be.
    assert run_in(tmp_path, *options, "python", "-c", "print(6 * 7)").stdout == "42\n"
    script(tmp_path, '#!/bin/sh\necho "$1"; yes | head -1', name="launch")
    (tmp_path / "launch").chmod(0o755)
    done = run_in(tmp_path, *options, "launch", "a b")
    assert done.stdout == "a b\ny\n" and "Broken pipe" not in done.stderr


COUNTS_SIGNALS = """
import os, signal
awaited = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print(os.getpid(), flush=True)
while (number := signal.sigwait(awaited)) != signal.SIGWINCH:
    print(number.name, flush=True)
print("end", flush=True)
"""


@contextlib.contextmanager
def counting_signals(folder, options, **kwargs):
    command = [*COMMAND, "run", *options, script(folder, COUNTS_SIGNALS)]
    environment = os.environ | {"TMPDIR": str(folder)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes, **kwargs) as process:
        try:
            assert int(process.stdout.readline())
            # The program may be quicker to start than the command. Once it has passed a signal on, that is ready too.
            process.send_signal(signal.SIGUSR1)
            assert process.stdout.readline() == "SIGUSR1\n"
            yield process
        finally:
            process.kill()


def assert_no_more_signals(process):
    """Waiting signals are taken lowest first, so a second copy of any would come before this one."""
    process.send_signal(signal.SIGWINCH)
    assert (process.stdout.read(), process.wait()) == ("end\n", 0)


@both_ways
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(tmp_path, options, send):
    with counting_signals(tmp_path, options) as process:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1):
            send(process.pid, number)
            assert process.stdout.readline() == number.name + "\n"
        assert_no_more_signals(process)


@both_ways
def test_ctrl_c_arrives_once(tmp_path, options):
    terminal, line = pty.openpty()
    name = os.ttyname(line)
    with counting_signals(
        tmp_path, options, stdin=line, preexec_fn=lambda: os.close(os.open(name, os.O_RDWR))
    ) as process:
        os.write(terminal, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        assert_no_more_signals(process)
    os.close(terminal)
    os.close(line)


def test_killing_the_command_leaves_no_program_behind(tmp_path):
    with counting_signals(tmp_path, ["-o", "trace.json"]) as process:
        process.kill()
        # The pipe ends when the program does.
        assert select.select([process.stdout], [], [], 60)[0] and process.stdout.read() == ""


@pytest.mark.parametrize(
    "line, words",
    [
        (["missing.py"], "missing.py: there is no such script or command"),
        (["folder.json"], "folder with no __main__.py"),
        (["./bad"], "cannot be started"),
        (["-o", "t.json", "./bad"], "cannot be started"),
        ([], "Missing argument"),
        (["--skip", "0", "program.py"], "--skip is about the trace, so it needs -o"),
        (["-o", "t.json", "--replays", "0", "program.py"], "--replays"),
        (["-o", "t.pftrace", "program.py"], "End it in .json"),
        (["-o", "program.py/t.json", "program.py"], "not a writable folder"),
        (["-o", "folder.json", "--force", "program.py"], "is a folder"),
        (["-o", "old.json", "program.py"], "old.json: the file exists. Pass --force"),
        (["-o", "a[1].json.gz", "program.py"], "a[1].rank12.json.gz: the file exists"),
        (["-o", "./r{rank}/t.json", "program.py"], "r3/t.json: the file exists"),
    ],
)
def test_bad_input_is_refused_before_the_program_starts(tmp_path, line, words):
    script(tmp_path, "print('ran')")
    for name in ("old.json", "a[1].rank12.json.gz", "r3/t.json", "folder.json/x", "bad"):
        script(tmp_path, "#!/no/such/interpreter\n", name=name)
    (tmp_path / "bad").chmod(0o755)
    before = traces_in(tmp_path)
    done = run_in(tmp_path, *line)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr and "Traceback" not in done.stderr
    assert traces_in(tmp_path) == before


def test_files_with_similar_names_are_no_obstacle(tmp_path):
    script(tmp_path, name="t.ranking.json")
    assert run_in(tmp_path, "-o", "t.json", script(tmp_path, "print('ran')")).stdout == "ran\n"
