"""Loads the null device, and makes a skip a failure in CI, where it would hide a missing tool or missing data."""

import os

import pytest

pytest.register_assert_rewrite(
    "tests.labelling.fixtures", "tests.null_device.plugin", "tests.doctor.support", "tests.run.support"
)


def pytest_configure(config):
    # It must come before torch, so no conftest.py may import torch as it loads.
    config.pluginmanager.import_plugin("tests.null_device.plugin")


def _forbid_skip(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
