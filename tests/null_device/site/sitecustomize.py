"""Python imports this as it starts, in every process that has `null_device.environment()`."""

import atexit
import gc
import importlib
import os
import sys
import time

import null_device_traces

null_device_traces.mark_traces_once_torch_is_imported()

# Importing torch makes hundreds of thousands of objects that never die. Looking for garbage among them, again and again
# and then at exit, would take a third of a short program's time.
gc.set_threshold(200_000)
atexit.register(gc.freeze)


@atexit.register
def _let_autograd_finish():
    """Its thread aborts the process if it wants the GIL as Python ends (PyTorch's issue 38228)."""
    if "torch" in sys.modules:
        time.sleep(0.05)


# Hand over to the sitecustomize that this one hides. If there is none, Python ignores the ImportError.
sys.path.remove(os.path.dirname(__file__))
del sys.modules[__name__]
importlib.import_module(__name__)
