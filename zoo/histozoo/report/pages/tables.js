for (const table of document.querySelectorAll("table.board")) {
  const body = table.tBodies[0], rows = [...body.rows], headers = [...table.tHead.rows[0].cells];
  const search = document.createElement("input");
  Object.assign(search, { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  table.parentElement.before(search);
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
  });
  headers.forEach((header, at) => {
    const button = document.createElement("button"), isNumber = header.classList.contains("number");
    button.append(...header.childNodes);
    header.append(button);
    const key = (row) => {
      const text = row.cells[at].textContent.trim();
      return isNumber ? parseFloat(text.replaceAll(",", "")) : text;
    };
    header.addEventListener("click", () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      const pairs = rows.map((row) => [key(row), row]);
      // Empty cells come last, either way.
      pairs.sort(([a], [b]) => isNumber ? isNaN(a) - isNaN(b) || sign * (a - b) : sign * a.localeCompare(b, "en", { numeric: true }));
      body.append(...pairs.map(([, row]) => row));
    });
  });
}
