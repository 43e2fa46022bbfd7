// A sortable table, with pagination and a filter when it is longer than one page.

import { createElement } from "#report/common/dom.js";
import { formatInteger } from "#report/common/format.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => unknown} getValue The value to sort and filter by.
 * @property {(value: any, row: Row) => Node | string} [renderValue] Not called for a null value.
 */

const PAGE_SIZE = 20;

/**
 * Columns whose value is null in every row are omitted.
 * @template Row
 * @param {string} id
 * @param {Column<Row>[]} allColumns
 * @param {Row[]} rows
 */
export function createTable(id, allColumns, rows) {
  const columns = allColumns.filter((column) => rows.some((row) => column.getValue(row) != null));
  const cellProperties = columns.map((column) => ({
    className: rows.some((row) => typeof column.getValue(row) === "number") ? "number" : "",
  }));
  const body = createElement("tbody");
  const rangeLabel = createElement("span");
  /** @type {(text: string, ariaLabel: string, step: number) => HTMLButtonElement} */
  const createPageButton = (text, ariaLabel, step) =>
    createElement("button", { ariaLabel, onclick: () => renderPage(startIndex + step * PAGE_SIZE) }, text);
  const previousButton = createPageButton("‹", "Previous page", -1);
  const nextButton = createPageButton("›", "Next page", 1);
  const filter = createElement("input", {
    type: "search",
    placeholder: "Filter",
    oninput: () => renderPage(0),
  });
  let sortedRows = rows;
  let startIndex = 0;
  /** @type {Column<Row> | null} */
  let ascendingColumn = null;

  /** @param {Row} row */
  function renderRow(row) {
    const cells = columns.map((column, index) =>
      createElement("td", cellProperties[index], renderCell(column, row)),
    );
    return createElement("tr", {}, cells);
  }

  /** @param {number} firstIndex */
  function renderPage(firstIndex) {
    const query = filter.value.toLowerCase();
    /** @param {Row} row */
    const matchesQuery = (row) =>
      columns.some((column) =>
        String(column.getValue(row) ?? "")
          .toLowerCase()
          .includes(query),
      );
    const filteredRows = query ? sortedRows.filter(matchesQuery) : sortedRows;
    startIndex = firstIndex;
    const endIndex = Math.min(startIndex + PAGE_SIZE, filteredRows.length);
    body.replaceChildren(...filteredRows.slice(startIndex, endIndex).map(renderRow));
    const [first, last, total] = [Math.min(startIndex + 1, endIndex), endIndex, filteredRows.length].map(
      formatInteger,
    );
    rangeLabel.textContent = `${first}–${last} of ${total}`;
    previousButton.disabled = startIndex === 0;
    nextButton.disabled = endIndex === filteredRows.length;
  }

  /** Alternates between ascending and descending order, with nulls last. @param {Column<Row>} column */
  function sortByColumn(column) {
    const direction = ascendingColumn === column ? -1 : 1;
    sortedRows = rows.toSorted((firstRow, secondRow) => {
      const [a, b] = [column.getValue(firstRow), column.getValue(secondRow)];
      return a == null || b == null ? Number(a == null) - Number(b == null) : direction * compareValues(a, b);
    });
    ascendingColumn = direction === 1 ? column : null;
    renderPage(0);
  }

  const headers = columns.map((column, index) => {
    const button = createElement(
      "button",
      { title: "Sort", onclick: () => sortByColumn(column) },
      column.title,
    );
    return createElement("th", cellProperties[index], button);
  });
  const table = createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headers)),
    body,
  );
  const pager = createElement(
    "div",
    { className: "toolbar pager" },
    filter,
    rangeLabel,
    previousButton,
    nextButton,
  );
  renderPage(0);
  return createElement(
    "div",
    { id },
    createElement("div", { className: "scroll" }, table),
    rows.length > PAGE_SIZE && pager,
  );
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row} row
 */
function renderCell(column, row) {
  const value = column.getValue(row);
  if (value == null) return "";
  if (column.renderValue) return column.renderValue(value, row);
  if (typeof value === "boolean") return value ? "yes" : "no";
  return String(value);
}

/** @type {(a: unknown, b: unknown) => number} */
const compareValues = (a, b) =>
  typeof a === "number" && typeof b === "number"
    ? a - b
    : String(a).localeCompare(String(b), "en", { numeric: true });

/**
 * Returns a column for the property `name` of each row.
 * @template {string} Name
 * @param {Name} name
 * @param {(value: any) => Node | string} [renderValue]
 * @returns {Column<Partial<Record<Name, unknown>>>}
 */
export function createFieldColumn(name, renderValue) {
  return { title: name.replaceAll("_", " "), getValue: (row) => row[name], renderValue };
}

/**
 * Returns a column for the count `name`. `createTable` omits it if the count is zero in all `rows`.
 * @template {string} Name
 * @param {Name} name
 * @param {Partial<Record<Name, unknown>>[]} rows
 */
export function createNonzeroCountColumn(name, rows) {
  const column = createFieldColumn(name, formatInteger);
  return rows.some((row) => row[name]) ? column : { ...column, getValue: () => null };
}
