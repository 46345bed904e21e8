// Sorting, filtering and zooming. The page is complete without them.
"use strict";

const MIN_ROWS_TO_FILTER = 9;
const naturalOrder = new Intl.Collator("en", { numeric: true });

function compareCells(first, second) {
  if ("value" in first.dataset && "value" in second.dataset) {
    return toNumber(first) - toNumber(second);
  }
  return naturalOrder.compare(first.textContent, second.textContent);
}

function toNumber(cell) {
  return Number(cell.dataset.value.replace("inf", "Infinity"));
}

function sortBy(table, header) {
  const isDescending = header.ariaSort === "ascending";
  for (const other of table.tHead.rows[0].cells) {
    other.ariaSort = null;
  }
  header.ariaSort = isDescending ? "descending" : "ascending";
  const cells = [...table.tBodies[0].rows].map((row) => row.cells[header.cellIndex]);
  // Empty cells stay last in both directions.
  const empty = cells.filter((cell) => !cell.textContent);
  const filled = cells.filter((cell) => cell.textContent);
  filled.sort((first, second) => compareCells(first, second) * (isDescending ? -1 : 1));
  table.tBodies[0].append(...[...filled, ...empty].map((cell) => cell.parentElement));
}

function addSorting(table) {
  for (const header of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.textContent = header.textContent;
    button.addEventListener("click", () => sortBy(table, header));
    header.replaceChildren(button);
  }
}

// A row stays if it holds every word.
function filterRows(rows, text) {
  const words = text.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const cells = [...row.cells].map((cell) => cell.textContent.toLowerCase());
    row.hidden = !words.every((word) => cells.some((cell) => cell.includes(word)));
  }
}

function addFilter(table) {
  const rows = [...table.tBodies[0].rows];
  const input = document.createElement("input");
  input.type = "search";
  input.placeholder = input.ariaLabel = "Filter rows";
  const count = document.createElement("output");
  input.addEventListener("input", () => {
    filterRows(rows, input.value);
    const shown = rows.filter((row) => !row.hidden);
    count.textContent = input.value ? `${shown.length} of ${rows.length} rows` : "";
  });
  const bar = document.createElement("p");
  bar.className = "filter quiet";
  bar.append(input, count);
  table.parentElement.before(bar);
}

function zoom(image) {
  const dialog = document.createElement("dialog");
  dialog.append(image.cloneNode());
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

// Paper cannot be unfolded. Tables are printed only if they are open, since they can be long.
function unfoldForPrint() {
  const folded = document.querySelectorAll(":is(.evidence, .notes, .source):not([open])");
  const setOpen = (isOpen) => folded.forEach((details) => (details.open = isOpen));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
}

for (const table of document.querySelectorAll("table")) {
  const rowCount = table.tBodies[0].rows.length;
  if (rowCount > 1) addSorting(table);
  if (rowCount >= MIN_ROWS_TO_FILTER) addFilter(table);
}
for (const image of document.images) {
  image.addEventListener("click", () => zoom(image));
}
addEventListener("beforeprint", unfoldForPrint);
