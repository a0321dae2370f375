"""How far two outputs may differ, and why."""
