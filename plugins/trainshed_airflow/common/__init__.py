"""Names, schedules, notifications and worker tasks that DAGs and operators share."""
