// Sorts `table.sortable` by a click on a heading, and filters it by the controls of its `.listing`.

// What a search reads: an element's text, without the links beside its names.
function searchText(element) {
  if (element.nodeType === Node.TEXT_NODE) return element.data.toLowerCase();
  return element.matches(".to") ? "" : [...element.childNodes].map(searchText).join(" ");
}

// Gives a test of a row and its text. A word that names a kind of work, such as "attention", finds the rows
// that do that work and no others: a fused kernel's name lacks the word, and every layer of its module has it.
function searchFor(input, rows) {
  const kindsOfWork = new Set(rows.map((row) => row.dataset.work));
  const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  const tests = words.map((word) => {
    const work = [word, `${word}s`].find((name) => kindsOfWork.has(name));
    return work ? (row) => row.dataset.work === work : (row, text) => text.includes(word);
  });
  return (row, text) => tests.every((test) => test(row, text));
}

function makeSortable(table, key) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator("en", { numeric: true });

  const sort = (heading, order) => {
    const numeric = heading.classList.contains("num");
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
    for (const other of headings) other.ariaSort = other === heading ? order : null;
  };
  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const flipped = { ascending: "descending", descending: "ascending" }[heading.ariaSort];
      sort(heading, flipped || heading.dataset.first || (heading.matches(".num") ? "descending" : "ascending"));
    });
  }
  keepState(key, {
    read: () => headings.map((heading) => heading.ariaSort),
    restore(orders) {
      const column = orders.findIndex(Boolean);
      if (column >= 0 && headings[column].ariaSort !== orders[column]) sort(headings[column], orders[column]);
    },
  });
}

function makeFilterable(table, controls, key) {
  const rows = [...table.tBodies[0].rows];
  const [search, choice, tally] = ["input", "select", "output"].map((name) => controls.querySelector(name));
  let texts;
  const filter = () => {
    const isFound = searchFor(search, rows);
    if (search.value) texts ??= rows.map(searchText);
    const chosen = (row) => !choice?.value || row.cells[choice.dataset.column].firstChild.textContent === choice.value;
    rows.forEach((row, index) => (row.hidden = !(chosen(row) && isFound(row, texts?.[index]))));
    const shown = rows.filter((row) => !row.hidden);
    tally.value = `${shown.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    const times = shown.filter((row) => row.dataset.ms).map((row) => Number(row.dataset.ms));
    if (times.length) tally.value += `, ${times.reduce((sum, ms) => sum + ms).toFixed(4)} ms`;
  };
  const filterBy = (text, chosen) => {
    search.value = text;
    if (choice) choice.value = chosen;
    filter();
  };
  // The browser would fill these in again after Back, and tell no script.
  for (const control of [search, choice]) control?.setAttribute("autocomplete", "off");
  controls.addEventListener("input", filter);
  filter();

  keepState(key, {
    read: () => [search.value, choice?.value],
    restore: (state) => filterBy(...state),
    // A link to a row must get there even if a filter hides it.
    arrive(id) {
      const row = rows.find((candidate) => id && candidate.id === id);
      if (row?.hidden) {
        filterBy("", "");
        row.scrollIntoView();
      }
    },
  });
}

document.querySelectorAll("table.sortable").forEach((table, number) => {
  const controls = table.closest(".listing")?.querySelector(".controls");
  const frame = table.parentElement;
  makeSortable(table, `order ${number}`);
  if (controls) makeFilterable(table, controls, `filter ${number}`);
  keepState(`frame ${number}`, {
    read: () => [frame.scrollLeft, frame.scrollTop],
    restore: (place) => frame.scrollTo(...place),
  });
});
