"""Notes on torch's own exception, when a capture fails. Nothing here runs while all is well."""

from __future__ import annotations


def add_note(error: BaseException, text: str) -> None:
    """Python prints a note below the exception's message. Before 3.11 it has none, so the message itself grows."""
    text = f"graphlabel: {text}"
    if hasattr(error, "add_note"):
        if text not in getattr(error, "__notes__", ()):
            error.add_note(text)
    elif len(error.args) == 1 and isinstance(error.args[0], str) and text not in error.args[0]:
        error.args = (f"{error.args[0]}\n{text}",)
