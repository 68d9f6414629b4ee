"""What each node costs, and which activations are live while it runs."""
