"""The transforms that get a model onto a provider."""
