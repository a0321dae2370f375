"""`checkmodel hunt`: a source of cases for the runner, the comparison and the diagnosis."""
