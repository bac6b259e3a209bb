"""The values that all layers share. Nothing is imported here, so that the pytest plugin can read the options alone."""
