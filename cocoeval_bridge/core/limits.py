"""Limits on what is read, each far above what users bring. docs/inputs.md lists them."""

MEGABYTE = 2**20
MAX_JSON_BYTES = 4096 * MEGABYTE
MAX_TEXT_BYTES = 256 * MEGABYTE
MAX_YAML_BYTES = 2 * MEGABYTE
MAX_XML_BYTES = 32 * MEGABYTE
MAX_CSV_BYTES = 64 * MEGABYTE
MAX_ROWS = 50_000_000
MAX_BITMAP_BYTES = 4_000_000_000  # of one side's masks, for a user's function
MAX_CLASSES = 20_000
MAX_MAGNITUDE = 1e15  # beyond any coordinate, area or id, and far from overflow in any product of them
MAX_ID = 2**63 - 1  # pycocotools passes ids through NumPy
FRACTIONS_UP_TO = 1.5  # "pixels" that stay below this are fractions of the image


def are_few(count: int, total: int) -> bool:
    """Whether so many degenerate detections are what real models emit, and not a fault of the whole file."""
    return count <= max(0.05 * total, min(1, total - 1))
