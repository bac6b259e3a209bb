"""A user's own mAP function: calling it, the rules that it should keep, and the smallest input that it gets wrong."""
