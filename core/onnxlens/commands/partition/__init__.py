"""What each provider takes."""
