"""Whether a trace has an engine's steps. `LabelledTrace.steps.from_engine` says so too."""

from trace_tools.attribute.steps.engines import has_engine_steps

__all__ = ["has_engine_steps"]
