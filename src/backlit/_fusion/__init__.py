"""`compile`: deferred, fused execution, and replay."""
