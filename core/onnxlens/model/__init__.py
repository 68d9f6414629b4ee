"""Reading, viewing, editing and saving model files."""
