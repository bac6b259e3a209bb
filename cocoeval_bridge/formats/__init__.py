"""Files to a Run and back, with the checks that come before scoring."""
