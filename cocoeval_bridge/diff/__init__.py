"""Two results, compared cell by cell."""
