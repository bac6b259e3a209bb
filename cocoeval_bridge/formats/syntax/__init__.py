"""What the formats are written in: text, rows of numbers, JSON, YAML and CSV."""
