"""Runs `graphlabel doctor`, on the null device or on a GPU."""

import json
import subprocess

from tests.run.support import COMMAND


def doctor(environment, *options, status=0, **kwargs):
    command = [*COMMAND, "doctor", "--format", "json", *options]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **kwargs)
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    report = json.loads(done.stdout)
    assert all(problem["message"] and problem["remedy"] for problem in report["problems"])
    return report


def passed_self_test(report):
    test = report["self_test"]
    assert test["status"] == "passed", test
    by_cycles = sorted(test["labels"], key=lambda spin: spin["cycles"])
    assert len(by_cycles) >= 5
    assert by_cycles == sorted(test["labels"], key=lambda spin: spin["mean_ns"])
    assert report["sources"]["structure"]
    assert ("id" in test["sources"]) == report["sources"]["id"]
    assert all(problem["minor"] for problem in report["problems"])
