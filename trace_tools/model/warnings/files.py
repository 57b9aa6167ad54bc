"""Warnings about choosing and writing files."""

KINDS = {
    "coarse_times": (
        "trace",
        "with times too large for Perfetto to read exactly from JSON. So that it drops nothing, a span that holds "
        "others may end a little late. Write .pftrace for exact times.",
    ),
    "unreadable_file": ("file", "left out, while the others count."),
    "cpu_only_file": ("trace", "with no GPU work, such as a server's frontend, left out:"),
    "duplicate_trace": ("trace", "left out, so that no work counts twice:"),
    "other_job": ("trace", "of another job than the rest, left out:"),
    "incomplete_rank": ("trace", "cut off, so that a rank seems to work and wait less than it did:"),
    "no_rank": ("trace", "with no rank left out, as the others are the ranks of one job:"),
    "rank_taken": (
        "trace",
        "with the rank of another process that ran at the same time, as in a second replica of a server. "
        "Each got a number that was free:",
    ),
}
