"""Running inside other people's programs: Ultralytics and pytest."""
