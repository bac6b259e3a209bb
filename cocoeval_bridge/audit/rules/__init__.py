"""COCO's rules, a module for each topic. `RULES` is the order in which the audit checks and lists them."""

from cocoeval_bridge.audit.rules import averaging, details, filters, integration, matching

RULES = (*matching.RULES, *integration.RULES, *averaging.RULES, *filters.RULES, *details.RULES)
