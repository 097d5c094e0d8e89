// Charts the layer, kind or type that the address names. The page's data say where each one is in each engine.
if (pageData) {
  const { lists, names, points, tracks } = pageData;
  const listAt = (index) => points[index][0][0];
  const median = (values) => {
    const sorted = [...values].sort((a, b) => a - b);
    return sorted.length ? (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2 : null;
  };
  const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
  // A track has, for each list of layers, null, one position, or positions and whether they hold other work too.
  const placeOf = (entry) => (typeof entry === "number" ? [[entry], false] : entry);
  let followed;

  function chosenInAddress() {
    const wanted = address();
    if (wanted.has("layer")) {
      const list = listAt(Math.max(pageData.runs.findIndex((runs) => runs.includes(wanted.get("run"))), 0));
      const position = Number(wanted.get("layer"));
      const track = pageData.runs.some((runs) => runs.includes(wanted.get("run"))) && tracks.find((places) => places[list] === position);
      return track && { name: names[lists[list][position]], places: track.map(placeOf) };
    }
    const [what, name] = wanted.has("type") ? ["type", wanted.get("type")] : ["kind", wanted.get("kind") ?? pageData.firstKind];
    const group = pageData.groups.find((candidate) => candidate.what === what && candidate.name === name);
    return group && { ...group, places: group.positions.map((some) => some && [some, false]) };
  }

  function timeIn([list, times]) {
    const [positions] = followed.places[list] ?? [];
    const known = times && positions?.map((position) => times[position]).filter((ms) => ms !== null);
    return known && (known.length || !positions.length) ? known.reduce((sum, ms) => sum + ms, 0) : null;
  }

  const namesAt = (index) => (followed.places[listAt(index)]?.[0] ?? []).map((position) => names[lists[listAt(index)][position]]);

  function changeBetween(before, index) {
    const [was, now] = [before, index].map((point) => followed.places[listAt(point)]);
    if (!was || !now || was === now) return null;
    const grown = now[0].length - was[0].length;
    if (followed.title) return grown ? `layers ${was[0].length} → ${now[0].length}` : null;
    if (JSON.stringify(namesAt(before)) === JSON.stringify(namesAt(index))) return null;
    if (was[1] !== now[1]) return now[1] ? "fused" : "split";
    return grown ? (grown < 0 ? "fused" : "split") : "renamed";
  }

  function listNames(parent, index) {
    const box = element(parent, "div", { class: "name names" });
    const run = pageData.runs[index].split(" ")[0];
    namesAt(index).forEach((name, place) =>
      element(box, "a", { href: `#run=${run}&layer=${followed.places[listAt(index)][0][place]}` }, name));
  }

  const show = commitCharts(pageData, (chosen, onward) => {
    const [panel, place] = [onward.parentElement, followed.places[listAt(chosen)]];
    if (!place?.[0].length) element(panel, "p", { class: "hint" }, "This commit's engine shows no such layer.");
    else listNames(panel, chosen);
    if (place?.[1]) element(panel, "p", { class: "hint" }, "It is fused with other work here, so the time is the whole fused layer's.");
  });

  function follow() {
    const found = chosenInAddress();
    document.getElementById("missing").hidden = Boolean(found);
    for (const id of ["followed", "changes"]) document.getElementById(id).hidden = !found;
    if (!found) return;
    followed = found;
    const heading = document.getElementById("heading");
    heading.textContent = followed.title ?? followed.name;
    heading.className = followed.title ? "" : "name";
    document.getElementById("command").textContent = `perfwatch trend ${pageData.selectors} --layer ${quoted(followed.name)}`;

    const values = points.map((runs) => median(runs.map(timeIn).filter((ms) => ms !== null)));
    const timed = values.flatMap((value, index) => (value === null ? [] : [index]));
    const [changes, rows] = [{ ...pageData.changes }, document.querySelector("#changes tbody")];
    rows.replaceChildren();
    for (let place = timed.length - 1; place > 0; place--) {
      const [before, index] = [timed[place - 1], timed[place]];
      const change = changeBetween(before, index);
      if (!change) continue;
      changes[index] = [change, changes[index]].filter(Boolean).join(", ");
      const row = element(rows, "tr");
      const commit = element(row, "td", { class: "text" });
      element(commit, "span", { class: "sha" }, pageData.commits[index].slice(0, 8));
      element(commit, "small", {}, pageData.subjects[index] ?? "");
      element(element(row, "td", {}, change), "small", { class: "tight" }, `${values[before].toFixed(4)} → ${values[index].toFixed(4)}`);
      listNames(element(row, "td", { class: "name wide" }), before);
      listNames(element(row, "td", { class: "name" }), index);
    }
    document.getElementById("changes").hidden = !rows.children.length;
    show([{ title: "Time", unit: "ms", symbol: "ms", values, changes, measured: {}, bands: [], steps: [] }]);
  }

  follow();
  addEventListener("hashchange", follow);
  document.addEventListener("click", ({ target }) => target.closest('a[href^="#"]') && scrollTo(0, 0));
}
