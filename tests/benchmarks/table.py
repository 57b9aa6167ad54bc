"""Prints the benchmark's rows: each figure beside the limit that it should keep to."""


def row(work, measured, limit, met):
    verdict = ("yes" if met else "**no**") if limit else ""
    print(f"| {work} | {measured} | {limit} | {verdict} |", flush=True)


def faster(work, ours, peer, least):
    ratio = peer.wall / ours.wall
    detail = f"{ours.wall:.2f} s against {peer.wall:.2f} s; CPU {peer.cpu / ours.cpu:.2f}x"
    row(work, f"{ratio:.2f}x ({detail})", f"{least}x", ratio >= least)


def within(work, ratio, most, detail=""):
    row(work, f"{ratio:.2f}x" + (f" ({detail})" if detail else ""), f"at most {most}x", ratio <= most)


def memory(work, megabytes, most):
    row(work, f"{megabytes:.0f} MB", f"{most} MB", megabytes <= most)
