"""What each plugin provides."""
