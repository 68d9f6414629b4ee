"""A folder for each command, with its engine, its report and its flags; and folders for what several share."""
