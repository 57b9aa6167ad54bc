"""A program written against the last release finds every name, argument and flag that it used."""

import importlib.metadata
import inspect
import json

import click
from graphlabel_cli.main import main

import graphlabel
from tests.support import ROOT

#: What the first four functions below gave for that release.
RELEASE = json.loads((ROOT / "tests/frozen/public_names_71f5e06.json").read_text())
#: Each has its upgrade step in CHANGELOG.md.
NEW_DEFAULTS = {"engine_steps": {"default": "True"}}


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


def test_functions_keep_their_arguments():
    now = functions()
    for name, parameters in RELEASE["functions"].items():
        for parameter, was in parameters.items():
            assert now[name].get(parameter) == was | NEW_DEFAULTS.get(parameter, {}), (name, parameter)
        added = [details for parameter, details in now[name].items() if parameter not in parameters]
        assert [one for one in added if one["default"] == "required" and not one["kind"].startswith("VAR")] == []


def test_commands_keep_their_flags():
    now = commands()
    for command, flags in RELEASE["commands"].items():
        for flag, was in flags.items():
            has = now[command][flag]
            assert has["takes_a_value"] == was["takes_a_value"], (command, flag)
            assert has["repeatable"] >= was["repeatable"], (command, flag)
            assert set(has["choices"]) >= set(was["choices"]), (command, flag)
        required = {flag for flag, has in now[command].items() if has["required"]}
        assert required <= {flag for flag, was in flags.items() if was["required"]}


def test_the_command_and_the_engine_plugins_are_still_installed():
    assert [point for point in RELEASE["entry_points"] if point not in entry_points()] == []


def test_results_keep_their_attributes():
    trace = ROOT / "tests/frozen/labelled-v1.json"
    now = attributes(trace)
    for what, names in RELEASE["attributes"].items():
        assert set(now[what]) >= set(names), what
