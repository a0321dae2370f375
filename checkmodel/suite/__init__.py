"""Many checks from one YAML file: discover, select, run, report."""
