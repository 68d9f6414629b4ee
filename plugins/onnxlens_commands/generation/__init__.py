"""Running a model that writes token by token, as a program would: through its cache."""
