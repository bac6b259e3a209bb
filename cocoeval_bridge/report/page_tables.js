// Sorting, filtering and copying tables. The row of all classes stays on top.
const FEWEST_TO_FILTER = 3;

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const header = button.closest("th");
    const body = header.closest("table").tBodies[0];
    const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const numeric = header.classList.contains("n");
    const keyed = [...body.querySelectorAll("tr:not(.total)")].map((row) => {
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

// The rows that are shown, in their order, as text that `escaped` has made safe.
function shownCells(table, escaped) {
  const rows = [...table.rows].filter((row) => !row.hidden);
  return rows.map((row) => [...row.cells].map((cell) => escaped(cell.textContent)));
}

function alignments(table, left, right) {
  return [...table.rows[0].cells].map((cell) => (cell.classList.contains("n") ? right : left));
}

const COPIES = {
  Markdown(table) {
    const [header, ...rows] = shownCells(table, (text) => text.replace(new RegExp(data.markdown, "g"), "\\$&"));
    return [header, alignments(table, ":---", "---:"), ...rows].map((row) => `| ${row.join(" | ")} |\n`).join("");
  },
  LaTeX(table) {
    const cells = shownCells(table, (text) => [...text].map((each) => data.latex[each] ?? each).join(""));
    const [header, ...rows] = cells.map((row) => `${row.join(" & ")} \\\\`);
    const start = `\\begin{tabular}{${alignments(table, "l", "r").join("")}}`;
    return [start, "\\toprule", header, "\\midrule", ...rows, "\\bottomrule", "\\end{tabular}\n"].join("\n");
  },
};

function filterFor(table) {
  const field = element("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the rows by name" });
  field.addEventListener("input", () => {
    const wanted = field.value.trim().toLowerCase();
    for (const row of table.querySelectorAll("tbody tr:not(.total)")) {
      row.hidden = ![...row.querySelectorAll("td:not(.n)")].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
  });
  return field;
}

function copyButton(table, format) {
  const button = element("button", {}, `Copy ${format}`);
  button.addEventListener("click", () => {
    const tell = (text) => () => (button.textContent = text);
    navigator.clipboard.writeText(COPIES[format](table)).then(tell("Copied"), tell("The browser refused"));
    setTimeout(tell(`Copy ${format}`), 1500);
  });
  return button;
}

for (const table of document.querySelectorAll(".scroll table")) {
  const filter = table.tBodies[0].rows.length >= FEWEST_TO_FILTER ? [filterFor(table)] : [];
  const buttons = Object.keys(COPIES).map((format) => copyButton(table, format));
  table.parentElement.before(element("div", { class: "tools" }, ...filter, ...buttons));
}
