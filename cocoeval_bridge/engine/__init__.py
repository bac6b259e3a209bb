"""The torch scorer: rank, pair, match, accumulate."""
