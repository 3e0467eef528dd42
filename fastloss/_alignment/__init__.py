"""Turn arguments that have names into plain arrays that line up by position."""

from .call import AlignedCall

__all__ = ["AlignedCall"]
