from ..pieces import Chunk, Key

__all__ = ["Chunk", "Key"]
