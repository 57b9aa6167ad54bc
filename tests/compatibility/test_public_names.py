"""A program written against the release finds every name, argument and flag that it used."""

from tests.compatibility import probe
from tests.support import ROOT


def test_functions_keep_their_arguments(release):
    now = probe.functions()
    for name, parameters in release("functions").items():
        assert {parameter: now[name].get(parameter) for parameter in parameters} == parameters, name
        added = [details for parameter, details in now[name].items() if parameter not in parameters]
        assert [one for one in added if one["default"] == "required" and not one["kind"].startswith("VAR")] == []


def test_commands_keep_their_flags(release):
    now = probe.commands()
    for command, flags in release("commands").items():
        for flag, was in flags.items():
            has = now[command][flag]
            assert has["takes_a_value"] == was["takes_a_value"], (command, flag)
            assert has["repeatable"] >= was["repeatable"], (command, flag)
            assert set(has["choices"]) >= set(was["choices"]), (command, flag)
        required = {flag for flag, has in now[command].items() if has["required"]}
        assert required <= {flag for flag, was in flags.items() if was["required"]}


def test_the_command_and_the_engine_plugins_are_still_installed(release):
    assert [point for point in release("entry_points") if point not in probe.entry_points()] == []


def test_results_keep_their_attributes(release):
    trace = ROOT / "tests/frozen/labelled-v1.json"
    now = probe.attributes(trace)
    for what, names in release("attributes", trace).items():
        assert set(now[what]) >= set(names), what
