"""Reading, viewing and saving model files."""
