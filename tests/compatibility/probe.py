"""What a user's program can see of graphlabel. The same code runs against the release and against the checkout."""

import importlib.metadata
import inspect
import json
import sys

import click
from graphlabel_cli.main import main

import graphlabel


def functions():
    """The parameters of each public function, by name."""
    found = {}
    for name in graphlabel.__all__:
        value = getattr(graphlabel, name)
        is_result_or_error = name in ("Summary", "Diff", "InputError")
        parameters = () if is_result_or_error else inspect.signature(value).parameters.values()
        found[name] = {
            parameter.name: {
                "kind": parameter.kind.name,
                "position": None if parameter.kind >= parameter.KEYWORD_ONLY else position,
                "default": "required" if parameter.default is parameter.empty else repr(parameter.default),
            }
            for position, parameter in enumerate(parameters)
        }
    return found


def commands():
    """The flags of each command, in every spelling."""
    context = click.Context(main)
    return {
        name: {
            spelling: {
                "takes_a_value": not option.is_flag,
                "repeatable": option.multiple,
                "required": option.required,
                "choices": list(getattr(option.type, "choices", ())),
            }
            for option in main.get_command(context, name).params
            if isinstance(option, click.Option)
            for spelling in option.opts + option.secondary_opts
        }
        for name in main.list_commands(context)
    }


def entry_points():
    return sorted([point.group, point.name] for point in importlib.metadata.distribution("graphlabel").entry_points)


def attributes(trace):
    """The public attributes of the results, and of the rows inside them."""
    summary, diff = graphlabel.summarize([trace, trace], per_step=True, kernels=True), graphlabel.diff(trace, trace)
    results = {
        "Summary": summary,
        "a summary's label": summary.labels[0],
        "a spread": summary.labels[0].per_step,
        "a graph": summary.graphs[0],
        "steps": summary.steps,
        "Diff": diff,
        "a diff's label": diff.labels[0],
    }
    return {what: [name for name in dir(value) if not name.startswith("_")] for what, value in results.items()}


if __name__ == "__main__":
    installed, function = sys.argv[1:]
    assert graphlabel.__file__.startswith(installed), "the checkout was imported in place of the release"
    print(json.dumps(globals()[function](*json.load(sys.stdin))))
