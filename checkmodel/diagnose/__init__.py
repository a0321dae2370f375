"""After a failure: which flags, which nodes, what kind, and a reproducer."""
