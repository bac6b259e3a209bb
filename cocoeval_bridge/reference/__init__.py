"""The official scorer: the installed pycocotools, unpatched, on the converted JSON."""
