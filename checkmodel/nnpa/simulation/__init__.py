"""A rewrite that makes a model compute what NNPA's number format would make of it."""
