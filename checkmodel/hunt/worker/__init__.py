"""The processes that do a hunt's work: searching for alarms, and examining them."""
