// Hands a page's charts to Plotly. They share one zoom and one chosen point, which the address remembers.
const pageData = JSON.parse(document.getElementById("data")?.textContent ?? "null");
const address = () => new URLSearchParams(location.hash.slice(1));

const element = (parent, tag, attributes = {}, text = "") => {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return parent.appendChild(made);
};

const figure = (chart, value) =>
  `${chart.unit === "ms" ? value.toFixed(4) : value.toLocaleString("en", { maximumFractionDigits: 4 })} ${chart.symbol}`.trim();

// `data` has the commits. `describe` adds to the panel of the chosen point. Returns a function that draws.
function commitCharts(data, describe) {
  const MOST_DOTS = 120; // more points become a thin line around their baseline
  const MOST_MINOR_STEPS = 40;
  const MOST_RULES = 60;
  const frames = [...document.querySelectorAll(".chart")];
  const last = data.numbers.length - 1;
  const short = (index) => data.commits[index].slice(0, 8);
  const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
  const isMajor = (step) => step.state === "open" || step.state === "accepted";
  // Plotly reads tags and entities in every label.
  const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
  let charts, range, chosen;
  const inRange = (index) => range[0] <= index && index <= range[1];

  function traces(chart, shown, width) {
    const x = shown.map((index) => data.numbers[index]);
    const hasDots = shown.length <= MOST_DOTS && width / shown.length > 4;
    const blue = color("faster");
    const line = (y, style) => ({ x, y, mode: "lines", hoverinfo: "skip", line: { color: blue }, ...style });
    const found = [];
    if (chart.bands.length) {
      // A band reaches back to the point before, so a step stands out of the band that judged it.
      const banded = shown.filter((index) => chart.bands[0][index] !== null);
      const edge = (part, width, style) =>
        line(banded.map((index) => chart.bands[part][index]), { x: banded.map((index) => data.numbers[index]), line: { color: blue, width, shape: "vh" }, ...style });
      found.push(edge(0, 0), edge(2, 0, { fill: "tonexty", fillcolor: `${blue}29` }));
      if (!hasDots) found.push(edge(1, 1.5));
    }
    const mode = hasDots ? "lines+markers" : "lines";
    if (shown.some((index) => index in chart.measured)) {
      const y = shown.map((index) => chart.measured[index] ?? chart.values[index]);
      found.push(line(y, { mode, opacity: 0.25, line: { color: blue, width: 1 }, marker: { size: 4 } }));
    }
    const stepAt = new Map(chart.steps.map((step) => [step.at, step]));
    const hover = (index) => {
      const step = stepAt.get(index);
      const lines = [`${short(index)} ${data.subjects[index] ?? ""}`, figure(chart, chart.values[index])];
      return [...lines, step && `${step.change}: ${step.words}`, chart.changes[index]]
        .filter(Boolean).map((text) => plain(cut(text, Math.min(width / 9, 70)))).join("<br>");
    };
    const isFaint = !hasDots && chart.bands.length && chart.bands[0][shown[0]] !== null;
    found.push(line(shown.map((index) => chart.values[index]), {
      mode, customdata: shown, text: shown.map(hover), hoverinfo: "text", opacity: isFaint ? 0.45 : 1,
      line: { color: blue, width: isFaint ? 0.7 : 1.5 }, marker: { size: width / shown.length > 14 ? 7 : 4 },
    }));
    return found;
  }

  function stepMarks(chart, steps) {
    const styles = {
      open: ["triangle-up", 15, "slower", "card"],
      accepted: ["square", 10, "card", "text"],
      mended: ["triangle-up", 10, "card", "muted"],
      up: ["triangle-up", 12, "neutral", "card"],
      down: ["triangle-down", 12, "neutral", "card"],
    };
    return Object.entries(styles).reverse().map(([name, [symbol, size, fill, edge]]) => {
      const some = steps.filter((step) => step.state === name);
      return {
        name, mode: "markers", hoverinfo: "skip",
        x: some.map(({ at }) => data.numbers[at]), y: some.map(({ at }) => chart.values[at]),
        marker: { symbol, size, color: color(fill), line: { color: color(edge), width: 1 } },
      };
    });
  }

  function valueAxis(chart, drawn) {
    let [low, high] = [Infinity, -Infinity];
    for (const trace of drawn) for (const value of trace.y) [low, high] = [Math.min(low, value), Math.max(high, value)];
    // At least 10% of range, so that noise does not look like a cliff.
    const span = Math.max(high - low, Math.abs(high) * 0.1, chart.unit === "count" ? 4 : 0) || 1;
    const middle = (low + high) / 2;
    return {
      range: [Math.max(middle - span * 0.6, low < 0 ? -Infinity : -span * 0.04), middle + span * 0.68],
      fixedrange: true, zeroline: false, gridcolor: color("rule"), exponentformat: "SI", minexponent: 5, automargin: true,
    };
  }

  // The first of `items` that leave each other `room`, in pixels.
  function spaced(items, pixel, room) {
    const kept = [];
    for (const item of items) if (kept.every((other) => Math.abs(pixel(item) - pixel(other)) >= room(item, other))) kept.push(item);
    return kept;
  }

  function draw(frame, chart, isMain) {
    const shown = chart.values.flatMap((value, index) => (value !== null && inRange(index) ? [index] : []));
    const [width, [first, end]] = [frame.clientWidth - 60, range.map((index) => data.numbers[index])];
    const pixel = (index) => ((data.numbers[index] - first) / (end - first || 1)) * width;
    const size = (step) => Math.abs(chart.values[step.at] - chart.values[step.from]);
    const all = chart.steps.filter((step) => inRange(step.at)).sort((a, b) => size(b) - size(a));
    const [major, minor] = [all.filter(isMajor), all.filter((step) => !isMajor(step))];
    const changes = Object.keys(chart.changes).map(Number).filter(inRange).reverse().slice(0, MOST_RULES);
    const ticks = spaced([...shown].reverse(), pixel, () => Math.max(90, width / 9));
    const drawn = [...traces(chart, shown, width), ...stepMarks(chart, [...major, ...minor.slice(0, MOST_MINOR_STEPS / (isMain ? 1 : 4))])];
    const column = (from, to) => ({ x0: data.numbers[from], x1: data.numbers[to], yref: "paper", y0: 0, y1: 1, layer: "below" });
    const label = (index, text, room, style) => ({
      x: data.numbers[index], text: plain(text), showarrow: false, xanchor: pixel(index) > room ? "right" : "left", ...style,
    });
    const rule = (index) => cut(chart.changes[index], Math.min(width / 13, 48));
    const annotations = [
      ...spaced([...major, ...(minor.length < 8 ? minor : [])], ({ at }) => pixel(at), () => 55).map((step) =>
        label(step.at, step.change, 55, {
          y: chart.values[step.at], yshift: step.state === "down" ? -14 : 14,
          font: { color: color(step.state === "open" ? "slower" : "muted") },
        })),
      ...spaced(changes, pixel, (...both) => 6.5 * (rule(both[0]).length + rule(both[1]).length)).map((index) =>
        label(index, rule(index), 6.5 * rule(index).length, { y: 1, yref: "paper", yanchor: "top", bgcolor: color("card") })),
    ];
    const margin = ((end - first) * 14) / width || 1;
    const layout = {
      width: frame.clientWidth, height: frame.clientHeight, margin: { l: 46, r: 22, t: 6, b: 38 },
      paper_bgcolor: color("card"), plot_bgcolor: color("card"), showlegend: false,
      font: { family: "system-ui, sans-serif", size: 11, color: color("muted") },
      hovermode: "closest", hoverdistance: -1,
      hoverlabel: { bgcolor: color("card"), bordercolor: color("neutral"), align: "left", font: { color: color("text"), size: 12 } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
      xaxis: {
        range: [first - margin, end + margin], showgrid: false, zeroline: false, ticks: "outside", tickcolor: color("rule"),
        tickangle: 0, tickvals: ticks.map((index) => data.numbers[index]), ticktext: ticks.map((index) => `${short(index)}<br>${data.days[index]}`),
      },
      yaxis: shown.length ? valueAxis(chart, drawn) : { visible: false },
      annotations: isMain ? annotations : [],
      shapes: [
        cursor(chart),
        ...changes.map((index) => ({ type: "line", ...column(index, index), line: { color: color("muted"), width: 1, dash: "dot" } })),
        ...major.filter(({ from, at }) => data.numbers[at] - data.numbers[from] > 1).map(({ from, at }) => ({
          type: "rect", ...column(from, at), fillcolor: color("slower"), opacity: 0.08, line: { width: 0 },
        })),
      ],
    };
    Plotly.react(frame, drawn, layout, { displayModeBar: false, showTips: false, doubleClick: false, showAxisDragHandles: false });
  }

  const cursor = (chart) => ({
    type: "circle", visible: chart.values[chosen] !== null, xsizemode: "pixel", ysizemode: "pixel", x0: -10, x1: 10, y0: -10, y1: 10,
    xanchor: data.numbers[chosen], yanchor: chart.values[chosen] ?? 0, line: { color: color("text"), width: 1.5 },
  });

  function describePoint() {
    const panel = document.getElementById("point");
    panel.replaceChildren();
    const title = element(panel, "p");
    const link = data.commitUrl ? ["a", { href: data.commitUrl + data.commits[chosen] }] : ["span", {}];
    element(title, link[0], { class: "sha", ...link[1] }, short(chosen));
    title.append(" ");
    element(title, "b", {}, data.subjects[chosen] ?? "");
    title.append(" ");
    element(title, "i", {}, `${data.days[chosen]}, run ${data.runs[chosen]}`);

    const facts = element(panel, "p", { class: "facts" });
    for (const chart of charts.filter(({ values }) => values[chosen] !== null)) {
      const fact = element(facts, "span", {}, `${chart.title} ${figure(chart, chart.values[chosen])}`);
      if (chosen in chart.measured) fact.append(` (measured ${figure(chart, chart.measured[chosen])})`);
      const step = chart.steps.find(({ at }) => at === chosen);
      if (step) element(fact, "b", { class: chart.unit === "number" ? "" : step.state === "down" ? "faster" : "slower" }, ` ${step.change}`);
    }
    if (charts[0].changes[chosen]) element(facts, "span", {}, charts[0].changes[chosen]);

    const onward = element(panel, "p", { class: "facts" });
    if (data.comparisons[chosen]) {
      const comparison = element(onward, "a", { href: data.comparisons[chosen] });
      element(comparison, "span", { class: `badge ${data.verdicts[chosen]}` }, data.verdicts[chosen]);
      comparison.append(" Comparison");
    }
    if (data.engines[chosen]) element(onward, "a", { href: data.engines[chosen] }, "Engine");
    describe(chosen, onward);
  }

  function remember(values) {
    const kept = new URLSearchParams(location.hash.includes("=") ? address() : "");
    for (const [name, index] of Object.entries(values)) kept.set(name, data.runs[index].split(" ")[0]);
    history.replaceState(history.state, "", `#${kept}`);
  }

  function choose(index) {
    chosen = index;
    remember({ point: index });
    frames.forEach((frame, place) => Plotly.relayout(frame, { "shapes[0]": cursor(charts[place]) }));
    describePoint();
  }

  const zoomControls = document.getElementById("zoom");
  const zoomButtons = new Map();
  function drawAll() {
    frames.forEach((frame, place) => draw(frame, charts[place], place === 0));
    for (const [button, start] of zoomButtons) button.setAttribute("aria-pressed", range[0] === start && range[1] === last);
    zoomControls.hidden = zoomButtons.size === 1 && range[1] - range[0] === last;
  }
  function zoom(from, to) {
    range = [from, to];
    remember({ from, to });
    drawAll();
  }
  for (const count of [Infinity, ...[1000, 200, 30].filter((some) => some <= last)]) {
    const button = element(zoomControls, "button", {}, count === Infinity ? "All" : `Last ${count.toLocaleString("en")}`);
    zoomButtons.set(button, Math.max(last + 1 - count, 0));
    button.addEventListener("click", () => zoom(zoomButtons.get(button), last));
  }

  function listen(frame, place) {
    frame.on("plotly_click", ({ points: [point] }) => {
      // A step's mark wins over the many points that may lie under it.
      const { values, steps } = charts[place];
      const apart = (axis, value, other) => axis.l2p(value) - axis.l2p(other);
      const distance = ({ at }) => Math.hypot(apart(point.xaxis, data.numbers[at], point.x), apart(point.yaxis, values[at], point.y));
      choose(steps.filter((step) => distance(step) < 6).sort((a, b) => distance(a) - distance(b))[0]?.at ?? point.customdata);
    });
    frame.on("plotly_relayout", ({ "xaxis.range[0]": left, "xaxis.range[1]": right }) => {
      if (left === undefined) return;
      const ends = [data.numbers.findIndex((number) => number >= left), data.numbers.findLastIndex((number) => number <= right)];
      zoom(...(0 <= ends[0] && ends[0] < ends[1] ? ends : range));
    });
    frame.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (move) choose(Math.min(Math.max(chosen + move, range[0]), range[1]));
    });
  }

  return (wanted) => {
    const isFirst = !charts;
    const find = (name, otherwise) => {
      const run = address().get(name);
      const index = run ? data.runs.findIndex((runs) => runs.includes(run)) : -1;
      return index < 0 ? otherwise : index;
    };
    [charts, range, chosen] = [wanted, [find("from", 0), find("to", last)], find("point", find("run", last))];
    drawAll();
    describePoint();
    if (!isFirst) return;
    frames.forEach(listen);
    addEventListener("resize", drawAll);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  };
}
