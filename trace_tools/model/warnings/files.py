"""Warnings about choosing and writing files."""

KINDS = {
    "coarse_times": (
        "trace",
        "with times too large for Perfetto to read exactly from JSON. So that it drops nothing, a span that holds "
        "others may end a little late. Write .pftrace for exact times.",
    ),
    "unreadable_file": ("file", "left out, while the others count."),
}
