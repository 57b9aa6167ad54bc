"""Warnings about steps."""

KINDS = {
    "unlike_steps": (
        "trace",
        "with another kind of step than the rest (a ProfilerStep, a replay or the whole trace), so per-step figures "
        "do not compare. Call the profiler's step() in every run, or pass --step-label.",
    ),
    "outside_steps": (
        "GPU event",
        "in no whole step, and so missing from the figures per step. Call the profiler's step() after each step, or "
        "pass --step-label with a range around all of its work, or --engine-steps for vLLM and SGLang.",
    ),
}
