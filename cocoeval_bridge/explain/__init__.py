"""Why another tool printed another number."""
