"""The one judge of whether two models agree. What their answers are is up to the tasks."""
