"""The steps of a diagnosis. Each asks for experiments, and adds to the findings."""
