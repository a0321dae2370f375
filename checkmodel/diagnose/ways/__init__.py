"""The five ways that a diagnosis can take after its triage."""
