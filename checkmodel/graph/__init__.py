"""Reading, analysing, cutting and rewriting models."""
