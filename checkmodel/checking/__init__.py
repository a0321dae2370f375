"""One check: from a case to a result."""
