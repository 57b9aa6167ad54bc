"""The work on one file."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trace_tools.analyse.measure import Measured, measure
from trace_tools.analyse.options import MeasureOptions
from trace_tools.attribute.load import Labelling, load
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress

Result = Measured | InputError


@dataclass(frozen=True)
class Job:
    labelling: Labelling
    question: MeasureOptions

    def __call__(self, file: str, progress: Progress | None = None) -> Result:
        """A file that cannot be used gives its error as the result, so that the others go on."""
        try:
            with load(file, self.labelling, progress, details=self.question.by in ("op", "source")) as (_, labelled):
                return measure(labelled, self.question)
        except InputError as error:
            return InputError(*error.args)  # a fresh one, whose traceback keeps no trace alive

    def under_name(self, path: str, name: str, progress: Progress | None = None) -> Result:
        """The result speaks of the file at `path` by the `name` that the user gave."""
        result = self(path, progress)
        if isinstance(result, InputError):
            return InputError(name, *result.args[1:]) if result.args[0] == path else result
        return replace(result, file=name)


def died(file: str) -> InputError:
    return InputError(file, "the process that was reading it died", "Check that it has enough memory")
