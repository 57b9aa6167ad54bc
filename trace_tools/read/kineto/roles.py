from ..roles import FORK, MODULE_PREFIX, STEP

__all__ = ["FORK", "MODULE_PREFIX", "STEP"]
