"""Warnings about steps."""

KINDS = {
    "unlike_steps": (
        "trace",
        "with another kind of step than the rest (a ProfilerStep, a replay or the whole trace), so per-step figures "
        "do not compare. Call the profiler's step() in every run, or pass --step-label.",
    ),
    "unlike_batches": (
        "trace",
        "with no engine step of the same kind and batch size in common, so the figures compare unlike steps. Profile "
        "both runs with the same requests.",
    ),
    "unmatched_steps": (
        "engine step",
        "left out, so that both traces have the same mix of kinds and batch sizes. --by step shows every step.",
    ),
    "outside_steps": (
        "GPU event",
        "in no whole step, and so missing from the figures per step. That is right for work launched before the trace "
        "began. For other work, call the profiler's step() after each step, or pass --step-label with a range around "
        "all of it, or --engine-steps for vLLM and SGLang.",
    ),
}
