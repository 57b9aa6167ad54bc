"""Python imports this as it starts, in every process that has `null_device.environment()`."""

import importlib
import os
import sys

import null_device_traces

null_device_traces.mark_traces_once_torch_is_imported()

# Hand over to the sitecustomize that this one hides. If there is none, Python ignores the ImportError.
sys.path.remove(os.path.dirname(__file__))
del sys.modules[__name__]
importlib.import_module(__name__)
