"""What a score is made of, read off the engine's matches."""
