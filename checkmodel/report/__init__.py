"""Reports: functions of results, and of nothing else."""
