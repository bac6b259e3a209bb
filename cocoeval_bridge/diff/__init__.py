"""Where and why two scorers differ."""
