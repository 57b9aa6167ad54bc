"""Without the check, a capture that fails gets a note on torch's own exception."""

import traceback

import pytest
import torch

import graphlabel
from tests import null_device
from tests.labelling.support import in_fresh_process

pytestmark = null_device.required()


def failures():
    """What each kind of failure prints below its traceback."""
    x, side = torch.ones(4).cuda(), torch.cuda.Stream(priority=-1)

    def unjoined():
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.exp()

    def printed(function, context):
        try:
            with torch.cuda.stream(torch.cuda.default_stream()), context:
                with graphlabel.label("earlier"):
                    x.sin()
                with graphlabel.label("outer"), graphlabel.label("inner"):
                    function()
        except RuntimeError as error:
            return "".join(traceback.format_exception_only(error))

    kinds = {
        "wait": lambda: x.sum().item(),
        "copy": lambda: torch.tensor([1.0], device="cuda"),
        "unjoined": unjoined,
        "shapes": lambda: x + x[:3],
    }
    results = {kind: printed(function, graphlabel.capture()) for kind, function in kinds.items()}
    graphlabel.install()
    return results | {"installed": printed(kinds["wait"], torch.cuda.graph(torch.cuda.CUDAGraph()))}


@pytest.fixture(scope="module")
def printed():
    return in_fresh_process(failures)


@pytest.mark.parametrize("kind", ["wait", "copy", "installed"])
def test_the_note_names_the_label_and_the_command(printed, kind):
    (note,) = [line for line in printed[kind].splitlines() if line.startswith("graphlabel: ")]
    assert "the capture failed in outer/inner." in note
    assert note.endswith("run: graphlabel check PROGRAM")


def test_a_capture_that_fails_only_as_it_ends_blames_no_label(printed):
    assert "unjoined work" in printed["unjoined"] and "graphlabel: the capture failed. " in printed["unjoined"]


def test_an_error_that_has_nothing_to_do_with_capturing_gets_no_note(printed):
    assert "must match the size" in printed["shapes"] and "graphlabel" not in printed["shapes"]
