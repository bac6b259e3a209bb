for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const header = button.closest("th");
    const body = header.closest("table").tBodies[0];
    const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const numeric = header.classList.contains("n");
    const keyed = [...body.rows].map((row) => {
      const text = row.cells[header.cellIndex].textContent;
      return { row, key: numeric ? parseFloat(text.replaceAll(",", "")) : text };
    });
    // Undefined numbers go last in both directions.
    keyed.sort((a, b) =>
      numeric
        ? isNaN(a.key) - isNaN(b.key) || direction * (a.key - b.key)
        : direction * a.key.localeCompare(b.key, undefined, { numeric: true }),
    );
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", direction === 1 ? "ascending" : "descending");
    body.append(...keyed.map(({ row }) => row));
  });
}
