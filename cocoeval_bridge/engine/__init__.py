"""The torch scorer: rank, pair, match, accumulate. docs/architecture.md has a glossary and a worked example."""
