"""The reference page of the Python API, made from the signatures and docstrings of `graphlabel.__all__`."""

import inspect
import textwrap

import graphlabel

SECTIONS = {
    "Label your program": ["capture", "label", "label_modules", "install", "uninstall", "profile", "save_labels"],
    "Find faults": ["check"],
    "Read a trace": ["summarize", "Summary", "diff", "Diff", "memory", "Memory", "events", "annotate", "report"],
    "Errors": ["InputError"],
}


def _signature(name, function):
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    text = name + str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return "\n".join(textwrap.wrap(text.replace("'", '"'), 100, subsequent_indent="    "))


def _entry(name):
    value = getattr(graphlabel, name)
    parts = [f"### `{name}`"]
    if name.islower():
        parts.append(f"```text\n{_signature(f'graphlabel.{name}', value)}\n```")
    parts.append(inspect.getdoc(value))
    if not name.islower():
        methods = [(key, each) for key, each in vars(value).items() if key[0] != "_" and inspect.isfunction(each)]
        parts.append("\n".join(f"- `{_signature(key, each)}`: {inspect.getdoc(each)}" for key, each in methods))
    return "\n\n".join(filter(None, parts))


def with_every_name(text):
    """Everything from the first heading on comes from the code."""
    assert sorted(name for names in SECTIONS.values() for name in names) == sorted(graphlabel.__all__)
    sections = (f"## {title}\n\n" + "\n\n".join(map(_entry, names)) for title, names in SECTIONS.items())
    return "\n\n".join([text.partition("\n## ")[0].rstrip(), *sections]) + "\n"
