"""Running Ultralytics validation, and seeing what it really scored."""
