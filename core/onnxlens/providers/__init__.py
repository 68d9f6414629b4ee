"""The record by which a plugin says what a provider accepts, and the nodes that it is shown."""
