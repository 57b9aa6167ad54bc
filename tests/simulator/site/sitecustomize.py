"""Python imports this at start-up in every process that has `tests.simulator.environment()`."""

import os

if "GRAPHLABEL_SIMULATOR" in os.environ:
    from tests.simulator import startup

    startup.start()
