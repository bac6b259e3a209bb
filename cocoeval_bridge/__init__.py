"""Check a detection run's mAP against the official COCO evaluator.

Names are imported on first use, so that the command line and the pytest plugin start without NumPy or torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cocoeval_bridge.version import VERSION as __version__

if TYPE_CHECKING:
    from cocoeval_bridge import compat
    from cocoeval_bridge.analysis import overlap
    from cocoeval_bridge.api import (
        attach,
        audit,
        compare,
        convert,
        diagnose,
        explain,
        history,
        load,
        reproduce,
        save,
        score,
        table,
        val,
        verify,
        write_report,
    )
    from cocoeval_bridge.audit.adapters import from_cocoeval
    from cocoeval_bridge.core.findings import InputError
    from cocoeval_bridge.core.result import Result
    from cocoeval_bridge.core.run import Run
    from cocoeval_bridge.evaluator import Evaluator
    from cocoeval_bridge.report import figures, tables

__all__ = [
    "Evaluator",
    "InputError",
    "Result",
    "Run",
    "__version__",
    "attach",
    "audit",
    "compare",
    "compat",
    "convert",
    "diagnose",
    "explain",
    "figures",
    "from_cocoeval",
    "history",
    "load",
    "overlap",
    "reproduce",
    "save",
    "score",
    "table",
    "tables",
    "val",
    "verify",
    "write_report",
]
_MODULES = {"compat": "compat", "overlap": "analysis.overlap", "figures": "report.figures", "tables": "report.tables"}
_HOMES = {
    "Evaluator": "evaluator", "from_cocoeval": "audit.adapters", "InputError": "core.findings",
    "Result": "core.result", "Run": "core.run",
}  # fmt: skip

# `audit` and `explain` are both calls and subpackages. Python binds a subpackage's name here when it is first imported,
# which would hide the call. So that is got over with now (they are empty), and the names are freed.
for _name in ("audit", "explain"):
    import_module(f"{__name__}.{_name}")
    del globals()[_name]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
