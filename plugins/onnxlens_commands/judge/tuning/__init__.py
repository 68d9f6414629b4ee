"""Finding the layers that cost accuracy, and converting all the others."""
