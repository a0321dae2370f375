"""What is settled before a check runs: its models, backends and stored reference."""
