"""The one error that bad input raises."""

from __future__ import annotations


class InputError(Exception):
    """A file or an option that cannot be used. The message names it, the cause and the remedy."""

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(str(subject), cause, remedy)
        #: The file or the option.
        self.subject = str(subject)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."
