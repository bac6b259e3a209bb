"""How results show when they are printed, and in a notebook."""

from importlib import import_module

# The reports stand above all that they show, so they are found by name, and only when someone looks.
_NOTEBOOK = "cocoeval_bridge.report.notebook"


class Shown:
    def __str__(self) -> str:
        return str(import_module(_NOTEBOOK).as_text(self))

    def _repr_html_(self) -> str:
        return str(import_module(_NOTEBOOK).as_html(self))
