"""A side on another machine. `agent.py` runs there, and the rest of checkmodel sees only a backend and its sessions."""
