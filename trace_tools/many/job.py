"""The work on one file."""

from __future__ import annotations

from dataclasses import dataclass

from ..analyse.measure import Measured, measure
from ..analyse.question import Question
from ..errors import InputError
from ..load import Labelling, load
from ..read.files import Progress

Result = Measured | InputError


@dataclass(frozen=True)
class Job:
    labelling: Labelling
    question: Question

    def __call__(self, file: str, progress: Progress | None = None) -> Result:
        """A file that cannot be used gives its error as the result, so that the others go on."""
        try:
            with load(file, self.labelling, progress, details=self.question.by in ("op", "source")) as (_, labelled):
                return measure(labelled, self.question)
        except InputError as error:
            return InputError(*error.args)  # a fresh one, whose traceback keeps no trace alive


def died(file: str) -> InputError:
    return InputError(file, "the process that was reading it died", "Check that it has enough memory")
