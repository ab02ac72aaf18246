// Sorts and filters each <table class="sortable">.
//
// A column whose heading has class "n" sorts by its cells' data-v, largest first; others by their text.
// aria-sort marks the first order. These attributes of the table ask for more:
//   data-filter="LABEL"  a box that keeps the rows holding every word typed
//   data-ranked="N"      the table has only the N highest rows of each column, so a sort shows just those
//   data-remember        the order and the filters survive a visit to another page
// A <button data-tag="T"> keeps the rows whose data-tags has T, in the table that its aria-controls names.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const rows = [...table.tBodies[0].rows];
  const tagButtons = [...document.querySelectorAll(`button[data-tag][aria-controls="${table.id}"]`)];
  const isNumeric = (column) => headings[column]?.classList.contains("n");
  const ranked = Number(table.dataset.ranked ?? Infinity);
  const remembers = "remember" in table.dataset;
  const first = headings.findIndex((heading) => heading.ariaSort);
  const state = (remembers && JSON.parse(tabMemory().getItem(location.pathname))) || { column: first, order: headings[first]?.ariaSort, words: "", tag: "" };
  if (!tagButtons.some((button) => button.dataset.tag === state.tag)) state.tag = ""; // no row has it any more

  const box = Object.assign(document.createElement("input"), { type: "search", value: state.words });
  const tally = Object.assign(document.createElement("output"), { className: "small soft matching" });
  if (table.dataset.filter) {
    box.placeholder = box.ariaLabel = table.dataset.filter;
    box.oninput = () => update({ words: box.value });
    const bar = Object.assign(document.createElement("div"), { className: "toolbar" });
    bar.append(box, tally);
    table.parentElement.before(bar);
  }

  function sorted() {
    if (state.column < 0) return rows;
    const numeric = isNumeric(state.column), sign = state.order === "descending" ? -1 : 1;
    const key = (cell) => (numeric ? cell?.dataset.v : cell?.textContent.trim()) ?? "";
    const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const keyed = rows.map((row) => [key(row.cells[state.column]), row]);
    keyed.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b)); // empty cells stay last
    return keyed.map(([, row]) => row);
  }

  function matches(row) {
    const text = row.textContent.toLowerCase();
    const hasTag = !state.tag || row.dataset.tags.split(" ").includes(state.tag);
    return hasTag && state.words.toLowerCase().split(/\s+/).every((word) => text.includes(word));
  }

  function update(change) {
    Object.assign(state, change);
    const inOrder = sorted(), filtered = Boolean(state.words || state.tag);
    const shown = new Set(filtered ? inOrder.filter(matches) : inOrder.slice(0, isNumeric(state.column) ? ranked : Infinity));
    for (const row of rows) row.hidden = !shown.has(row);
    table.tBodies[0].append(...inOrder);
    headings.forEach((heading, column) => (heading.ariaSort = column === state.column ? state.order : null));
    for (const button of tagButtons) button.ariaPressed = button.dataset.tag === state.tag;
    const sought = [state.tag.replaceAll("_", " "), state.words].filter(Boolean).map((text) => `“${text}”`).join(" and ");
    tally.value = filtered ? `${shown.size} of ${rows.length} rows match ${sought}.` : "";
    if (remembers) tabMemory().setItem(location.pathname, JSON.stringify(state));
  }

  headings.forEach((heading, column) => {
    if (!heading.textContent.trim()) return;
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.onclick = () => {
      const usual = isNumeric(column) ? "descending" : "ascending";
      const reversed = isNumeric(column) ? "ascending" : "descending";
      // A table that has only the highest rows cannot be sorted lowest first.
      const mayReverse = !isNumeric(column) || ranked === Infinity;
      update({ column, order: heading.ariaSort === usual && mayReverse ? reversed : usual });
    };
  });
  for (const button of tagButtons) button.onclick = () => update({ tag: state.tag === button.dataset.tag ? "" : button.dataset.tag });
  update();
}

// A browser that blocks cookies refuses its storage too. The table then forgets.
function tabMemory() {
  try {
    return sessionStorage;
  } catch {
    return { getItem: () => null, setItem() {} };
  }
}
