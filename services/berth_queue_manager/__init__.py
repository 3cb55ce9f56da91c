"""The queue manager decides whose turn it is. It never picks nodes."""
