"""Changed copies of real traces, made in a test's temporary folder."""

import json
from decimal import Decimal

from tests.analyse.made_up import load_for_editing
from trace_tools.attribute.load import Labelling, load


class Editable:
    def __init__(self, trace, labels=None):
        self.raw = load_for_editing(trace)
        with load(trace, Labelling.of(labels), positions=True) as (_, labelled):
            pass
        positions = labelled.trace.gpu.position.tolist()
        #: By each GPU event's place in the file.
        self.path = {at: labelled.paths.parts[path] for at, path in zip(positions, labelled.path, strict=True)}
        step = labelled.steps.of_launch
        self.step = dict(zip(positions, labelled.launches.per_event(step).tolist(), strict=True))

    def write(self, target, factor=lambda path, name: 1, keep=lambda step: True, **header):
        """Scales each GPU event's duration by `factor`, and drops those of the steps that `keep` refuses."""
        events = []
        for at, event in enumerate(self.raw["traceEvents"]):
            if at not in self.path:
                events.append(event)
            elif keep(self.step[at]):
                duration = Decimal(event["dur"]) * Decimal(str(factor(self.path[at], event["name"])))
                events.append(event | {"dur": f"{duration:.3f}"})
        target.write_text(json.dumps(self.raw | header | {"traceEvents": events}))
        return target
