"use strict";
// A click on a heading of a <table class="sortable"> sorts it. Columns whose heading has class "n" sort by
// their cells' data-v, largest first; others by their text. Mark the first order with aria-sort.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    if (!heading.textContent.trim()) return;
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const numeric = heading.classList.contains("n");
      const before = heading.getAttribute("aria-sort");
      const sign = (before ? before === "ascending" : numeric) ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
      const key = (cell) => (numeric ? cell?.dataset.v : cell?.textContent.trim()) ?? "";
      const order = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
      const rows = [...table.tBodies[0].rows].map((row) => [key(row.cells[column]), row]);
      rows.sort(([a], [b]) => (a === "") - (b === "") || sign * order(a, b)); // empty cells stay last
      table.tBodies[0].append(...rows.map(([, row]) => row));
    });
  });
}
