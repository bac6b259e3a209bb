"""Finding what a home-made mAP function gets wrong."""
