"""Standard streams that are full or closed, and files that change, are special or are packed unusually."""

import os
import stat
import subprocess

import pytest
import zstandard

import graphlabel
from tests.analyse.made_up import eager, paper
from tests.support import COMMAND
from trace_tools import annotate


@pytest.fixture
def trace(tmp_path):
    return eager(tmp_path / "trace.json", [[("attn", 10), ("mlp", 20)]] * 2)


def in_shell(line, trace):
    return subprocess.run(["sh", "-c", f'"$0" {line}', COMMAND, trace], capture_output=True, text=True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "line, message",
    [
        ('summarize "$1" > /dev/full', "standard output: cannot be written (No space left"),
        ('diff "$1" "$1" --format json > /dev/full', "standard output: cannot be written (No space left"),
        ("--help > /dev/full", "No space left"),
        ('summarize "$1" >&-', "standard output: it is closed"),
        ('summarize "$1" --format csv >&-', "standard output: it is closed"),
        ("summarize - <&-", "standard input: it is closed"),
    ],
)
def test_a_stream_that_cannot_be_used_gets_one_line(trace, line, message):
    result = in_shell(line, trace)
    assert result.returncode == 2 and message in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("stream", ["2>&-", "2>/dev/full"])
def test_a_standard_error_that_cannot_be_used_costs_nothing(trace, stream):
    trace.write_bytes(trace.read_bytes()[:-30])  # so that there is a warning to write
    result = in_shell(f'summarize "$1" {stream}', trace)
    assert result.returncode == 0 and "attn" in result.stdout


def test_zstd_with_a_long_window(trace, tmp_path):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()  # as from a pipe, of unknown size
    (packed := tmp_path / "long.json.zst").write_bytes(packer.compress(trace.read_bytes()) + packer.flush())
    assert zstandard.get_frame_parameters(packed.read_bytes()).window_size == 1 << 31
    assert graphlabel.summarize(packed).labels == graphlabel.summarize(trace).labels


@pytest.mark.parametrize("zeros", [1, 4096])
def test_zeros_after_several_zstd_frames(trace, tmp_path, zeros):
    text, skippable = trace.read_bytes(), b"\x50\x2a\x4d\x18\x04\0\0\0size"  # as pzstd begins each frame
    frames = [skippable + zstandard.compress(part) for part in (text[:500], b"", text[500:])]
    (packed := tmp_path / "padded.json.zst").write_bytes(b"".join(frames) + bytes(zeros))
    assert graphlabel.summarize(packed).to_dict() == graphlabel.summarize(trace).to_dict()


def test_zeros_after_a_label_map(tmp_path):
    trace, labels = paper(tmp_path)
    (padded := tmp_path / "padded.json").write_bytes(labels.read_bytes() + bytes(4096))
    assert graphlabel.summarize(trace, labels=padded).labels == graphlabel.summarize(trace, labels=labels).labels


WRITERS = [(graphlabel.annotate, "out.json"), (graphlabel.annotate, "out.pftrace"), (graphlabel.report, "out.html")]


@pytest.mark.parametrize("write, name", WRITERS)
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_force_keeps_the_mode(trace, tmp_path, write, name, mode):
    (output := tmp_path / name).touch()
    output.chmod(mode)
    write(trace, output, force=True)
    assert stat.S_IMODE(output.stat().st_mode) == mode and output.stat().st_size


@pytest.mark.parametrize("write, name", WRITERS)
def test_force_does_not_replace_a_pipe(trace, tmp_path, write, name):
    os.mkfifo(output := tmp_path / name)
    with pytest.raises(graphlabel.InputError, match="it is a pipe"):
        write(trace, output, force=True)
    assert output.is_fifo() and sorted(tmp_path.iterdir()) == [output, trace]


@pytest.mark.parametrize("how", ["replaced", "rewritten", "emptied", "removed"])
def test_a_trace_that_changes_between_the_passes_of_annotate(trace, tmp_path, monkeypatch, how):
    other = eager(tmp_path / "other", [[("mlp", 20), ("attn", 10)]] * 2)
    change = {
        "replaced": lambda: other.replace(trace),
        "rewritten": lambda: trace.write_bytes(other.read_bytes()),
        "emptied": lambda: trace.write_bytes(b""),
        "removed": trace.unlink,
    }[how]
    lay_out = annotate.lay_out
    monkeypatch.setattr(annotate, "lay_out", lambda *arguments: (change(), lay_out(*arguments))[1])
    with pytest.raises(graphlabel.InputError, match="trace.json: (it changed while|cannot be read)"):
        graphlabel.annotate(trace, tmp_path / "out.json")
    assert not (tmp_path / "out.json").exists()


def test_an_error_names_its_parts(tmp_path):
    with pytest.raises(graphlabel.InputError) as raised:
        graphlabel.summarize(tmp_path / "missing.json")
    error = raised.value
    assert (error.subject, error.cause, error.remedy) == error.args and error.subject == str(tmp_path / "missing.json")
