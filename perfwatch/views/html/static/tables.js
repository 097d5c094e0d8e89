"use strict";
// Sorts `table.sortable` by a click on a heading, and filters it by the controls of its `.listing`.
for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator("en", { numeric: true });

  const sort = (heading) => {
    const numeric = heading.classList.contains("num");
    const flipped = { ascending: "descending", descending: "ascending" }[heading.getAttribute("aria-sort")];
    const order = flipped || heading.dataset.first || (numeric ? "descending" : "ascending");
    const sign = order === "ascending" ? 1 : -1;
    const keyed = rows.map((row) => {
      const cell = row.cells[heading.cellIndex];
      const text = (cell.dataset.value ?? cell.textContent).trim();
      return { row, key: numeric ? parseFloat(text.replaceAll(",", "")) : text };
    });
    // Unknown figures go last either way.
    keyed.sort((a, b) =>
      numeric ? isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) || 0 : sign * collator.compare(a.key, b.key),
    );
    body.replaceChildren();
    body.append(...keyed.map(({ row }) => row));
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
  };
  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => sort(heading));
  }

  const controls = table.closest(".listing")?.querySelector(".controls");
  if (!controls) continue;
  const [search, choice, tally] = ["input", "select", "output"].map((name) => controls.querySelector(name));
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const chosen = (row) => !choice?.value || row.cells[choice.dataset.column].firstChild.textContent === choice.value;
    rows.forEach((row, index) => (row.hidden = !(chosen(row) && words.every((word) => texts[index].includes(word)))));
    const shown = rows.filter((row) => !row.hidden).length;
    tally.value = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  };
  controls.addEventListener("input", filter);
  filter();

  // A link to a row must get there even if a filter hides it.
  document.addEventListener("click", (event) => {
    const href = event.target.closest("a")?.getAttribute("href");
    const target = href?.startsWith("#") && document.getElementById(href.slice(1));
    if (target && target.hidden && body.contains(target)) {
      search.value = "";
      if (choice) choice.value = "";
      filter();
    }
  });
}
