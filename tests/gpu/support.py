"""Comparing counts of events on any version of torch."""


def assert_same_counts(replayed, expected, replays):
    """An older torch launches two kernels for the random generator before each replay. They have no label."""
    assert replayed.get("", 0) - expected.get("", 0) in (0, 2 * replays)
    assert replayed | {"": 0} == expected | {"": 0}
