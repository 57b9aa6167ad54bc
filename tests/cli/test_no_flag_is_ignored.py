"""Each flag of `diff` and `report` changes the output, alone and beside any other, or the command says why not."""

import itertools

import pytest
from click.testing import CliRunner
from graphlabel_cli.main import main

from tests.analyse.roofline.calls import H100, T, op
from tests.attribute.made_up import Recording, Work
from tests.support import cpu, gpu, launch, shared, write_trace

MEASURES = ["--hide=layers.0", "--steps=1-", "--fold", "--by=category", "--category=mine=gemm"]
MEASURES += ["--roofline", "--peak-bandwidth=1e9"]
ROWS = ["--depth=1", "--top=1", "--match=norm"]
VERDICTS = ["--threshold=50%", "--fail-above=5%"]


def model(path, mlp_us):
    events, now = [], 1000
    for step in range(3):
        began = now
        for layer, (part, kernel, lasts) in itertools.product(
            range(2), [("mlp", "gemm", mlp_us), ("mlp", "add", 30), ("norm", "rms_norm", 20)]
        ):
            names = (f"layers.{layer}", part)
            events += [cpu(name, now + depth + 1, 20 - 2 * depth) for depth, name in enumerate(names)]
            events += [op("mm", T(8, mlp_us), T(mlp_us, 8), at=now + 5, lasts=5), launch(now, now + 6)]
            events.append(gpu(kernel, now, now + 10, lasts + step))
            now += 200
        events += [cpu("loss", now + 1, 9), launch(now, now + 2), gpu("gemm", now, now + 10, 5)]
        now += 100
        events.append(cpu(f"ProfilerStep#{step}", began, now - began - 1))
    return write_trace(path, events, deviceProperties=[{"id": 0, "name": H100}])


def printed(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in (0, 1), result.output
    return result.stdout + result.stderr


def ignored(output, flags):
    """Each flag that changes nothing, with the one that it was beside."""
    sets = [chosen for size in range(3) for chosen in itertools.combinations(flags, size)]
    outputs = {frozenset(chosen): output(chosen) for chosen in sets}
    return {
        (flag, *(chosen - {flag}))
        for chosen in outputs
        for flag in chosen
        if outputs[chosen] == outputs[chosen - {flag}]
    }


#: The second implies the first.
IMPLIED = {("--roofline", "--peak-bandwidth=1e9")}


@pytest.mark.parametrize("format_", ["table", "csv"])  # JSON has every option, and Markdown is the table
def test_diff(tmp_path, format_):
    command = ("diff", model(tmp_path / "a", 100), model(tmp_path / "b", 130), "--no-auto", "--format", format_)
    assert ignored(lambda flags: printed(*command, *flags), MEASURES + ROWS + VERDICTS) <= IMPLIED


def test_report(tmp_path):
    trace, page = model(tmp_path / "a", 100), tmp_path / "page.html"

    def output(flags):
        return printed("report", trace, "--no-auto", "-o", page, "--force", *flags) + page.read_text()

    assert ignored(output, MEASURES) <= IMPLIED


@pytest.mark.parametrize("command", [["summarize"], ["report", "-o", "page.html"]])
def test_jobs_beside_a_scheduler(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trace_tools.api.jobs.workers.on_cluster", lambda job, files, *_: [job(files[0], None)])
    assert "--jobs has no effect" in printed(*command, model(tmp_path / "a", 100), "--jobs=2", "--scheduler=unused")


@pytest.mark.parametrize(
    "command",
    ["summarize a", "summarize a --format=csv", "diff a a", "report a -o page.html", "annotate a -o copy.json"],
)
def test_label_flags_that_find_nothing_say_so_in_one_line(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    model(tmp_path / "a", 100)
    flags = ["--modules", "--nvtx-domain=NCCL", "--hide=layers.*", "--hide=layers", "--strict"]
    result = CliRunner().invoke(main, [*command.split(), *flags], catch_exceptions=False)
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("--")]
    assert "--modules found no" in line and "--nvtx-domain 'NCCL' matches no" in line
    assert "--hide 'layers' matches" in line and "layers.*" not in line
    assert result.exit_code == ("warning" in result.stderr)


def test_a_flag_that_acts_on_one_trace_or_on_its_labels_is_not_in_vain(tmp_path):
    events = [cpu("nn.Module: Net_0", 90, 30, "python_function"), launch(1, 100), gpu("k", 1, 105, 5)]
    with_modules, without = write_trace(tmp_path / "m", events), model(tmp_path / "a", 100)
    for arguments in (["diff", with_modules, without], ["summarize", with_modules, without]):
        text = printed(*arguments, "--modules", "--hide=Net_0", "--hide=loss")
        assert "--modules found" not in text and "matches the whole" not in text
    layers = [[Work("gemm", f"layer{n}/mlp"), Work("relu", f"layer{n}/mlp")] for n in range(2)]
    lender = Recording().eager(layers[0] + layers[1]).write(tmp_path / "eager")
    graph = Recording().replay(layers[0]).write(tmp_path / "graph")
    assert "matches the whole" not in printed("summarize", graph, "--labels", lender, "--hide=layer*")


def test_a_domain_of_a_nsight_trace_is_not_in_vain():
    trace = shared("cases/nsight/tensorrt_start_end.sqlite")
    text = printed("summarize", trace, "--nvtx-domain=tensorrt", "--nvtx-domain=DALI")
    assert "'DALI' matches no" in text and "'tensorrt' matches no" not in text
