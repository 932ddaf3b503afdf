"""Running a policy on tasks."""
