"""From what the formats parsed to a Run: find the data set, join images and classes, and check."""
