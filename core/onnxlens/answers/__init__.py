"""What a model's answer is, and how two answers are scored."""
