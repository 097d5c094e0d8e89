// The engine's graph: search, zoom, colours, a strip of its whole length, and links into it (`#node-12`).
(() => {
  const card = document.getElementById("graph");
  const sheet = card?.querySelector(".sheet");
  const rowOf = (position) => document.getElementById(`layer-${position}`);
  const linkedPosition = (id) => /^node-(\d+)$/.exec(id)?.[1];
  // Another page cannot know whether the layer was drawn.
  const linked = linkedPosition(location.hash.slice(1));
  if (linked && !document.getElementById(`node-${linked}`)) location.replace(`#layer-${linked}`);
  if (!sheet) return;

  const MOST_SCALE = 3;
  const ZOOM_STEP = 1.4;
  const PICKED_AT = 0.3; // of the frame's height, which is clear of the panel
  const svg = sheet.querySelector("svg");
  const [search, coloring, tally, strip, panel] = ["input", "select", "output", ".strip", ".picked"].map((selector) =>
    card.querySelector(selector),
  );
  const view = strip.querySelector(".view");
  const { width, height } = svg.viewBox.baseVal;
  const facts = JSON.parse(sheet.dataset.layers);

  // Places are shares of the picture's width and height, so they hold at any scale.
  const placeOf = (x, y, box = svg.getBoundingClientRect()) => ({ x: (x - box.x) / box.width, y: (y - box.y) / box.height });
  const layers = [...svg.querySelectorAll("[data-layer]")].map((node) => {
    const box = node.getBoundingClientRect();
    const position = Number(node.dataset.layer);
    return { node, position, ...facts[position], ...placeOf(box.x + box.width / 2, box.y + box.height / 2) };
  });
  layers.sort((a, b) => a.position - b.position);
  const layerAt = (position) => layers.find((layer) => layer.position === Number(position));
  for (const layer of layers) {
    layer.tick = element("i", { style: `top:${100 * layer.y}%` });
    for (const part of [layer.node, layer.tick]) part.style.setProperty("--share", layer.share);
    strip.append(layer.tick);
  }
  // The style sheet lightens these on a dark page.
  for (const part of svg.querySelectorAll(".edge, .node:not([data-layer])")) {
    part.style.setProperty("--color", part.querySelector("[stroke]")?.getAttribute("stroke") ?? "");
  }

  // Moving and zooming
  let scale;
  const inFrame = (across, down) => {
    const box = sheet.getBoundingClientRect();
    return [box.x + across * sheet.clientWidth, box.y + down * sheet.clientHeight];
  };
  const showView = () => {
    view.style.top = `${(100 * sheet.scrollTop) / sheet.scrollHeight}%`;
    view.style.height = `${(100 * sheet.clientHeight) / sheet.scrollHeight}%`;
  };
  const bring = (place, [x, y]) => {
    const box = svg.getBoundingClientRect();
    sheet.scrollBy(box.x + place.x * box.width - x, box.y + place.y * box.height - y);
    showView();
  };
  const zoom = (wanted, point = inFrame(0.5, picked ? PICKED_AT : 0.5), place = placeOf(...point)) => {
    const whole = Math.min(sheet.clientWidth / width, sheet.clientHeight / height, 1);
    scale = Math.min(Math.max(wanted, whole), MOST_SCALE);
    Object.assign(svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });
    bring(place, point);
  };
  const readableScale = () => (sheet.clientWidth < 600 ? 0.75 : 1);

  // Searching and choosing
  let found = layers;
  let picked;
  const inOrder = () => (coloring.value === "time" ? found.toSorted((a, b) => b.share - a.share) : found);
  const count = () => {
    const at = inOrder().indexOf(picked) + 1;
    const all = found.length.toLocaleString("en");
    tally.value = at ? `${at.toLocaleString("en")} of ${all}` : search.value.trim() ? `${all} found` : "";
  };
  const pick = (layer) => {
    for (const part of [picked?.node, picked?.tick]) part?.classList.remove("chosen");
    picked = layer;
    panel.hidden = !layer;
    if (layer) {
      for (const part of [layer.node, layer.tick]) part.classList.add("chosen");
      const [, ...tooltip] = layer.node.querySelector("title").textContent.split("\n");
      const [figures, name] = describeLayer(rowOf(layer.position), layer.time ?? "not timed");
      figures.querySelector(`[href="#${layer.node.id}"]`).remove();
      const close = element("button", { ariaLabel: "Close", value: "close" }, "×");
      panel.replaceChildren(close, figures, name, element("small", {}, tooltip.join("\n")));
      panel.scrollTo(0, 0);
    }
    count();
  };
  const show = (layer) => {
    pick(layer);
    if (!layer) return;
    card.scrollIntoView({ block: "nearest" });
    zoom(Math.max(scale, readableScale()), inFrame(0.5, PICKED_AT), layer);
  };
  const step = (by) => {
    const order = inOrder();
    const at = order.indexOf(picked);
    show(order.at(at < 0 ? Math.min(by, 0) : (at + by) % order.length));
  };
  const find = () => {
    const isFound = searchFor(search, layers.map((layer) => rowOf(layer.position)));
    for (const layer of layers) {
      layer.text ??= `${searchText(rowOf(layer.position).querySelector(".name"))} ${layer.words.toLowerCase()}`;
      layer.isFound = isFound(rowOf(layer.position), layer.text);
      for (const part of [layer.node, layer.tick]) {
        part.classList.toggle("missed", !layer.isFound);
        part.classList.toggle("found", layer.isFound && search.value.trim() !== "");
      }
    }
    found = layers.filter((layer) => layer.isFound);
  };
  const paint = () => {
    card.dataset.coloring = coloring.value;
    for (const key of card.querySelectorAll(".key")) key.hidden = key.dataset.coloring !== coloring.value;
    for (const layer of layers) {
      for (const part of [layer.node, layer.tick]) part.style.setProperty("--color", layer.colors[coloring.value] ?? "");
    }
    count();
  };

  const actions = {
    next: () => step(1),
    previous: () => step(-1),
    in: () => zoom(scale * ZOOM_STEP),
    out: () => zoom(scale / ZOOM_STEP),
    fit: () => zoom(Math.min(sheet.clientWidth / width, 1)),
    close() {
      pick();
      sheet.focus({ preventScroll: true });
    },
  };
  const keys = { n: "next", p: "previous", "+": "in", "=": "in", "-": "out", 0: "fit", Escape: "close" };
  card.addEventListener("click", (event) => actions[event.target.closest("button")?.value]?.());
  sheet.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
    event.preventDefault();
    actions[keys[event.key]]();
  });
  search.addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
  search.addEventListener("input", () => {
    find();
    show(search.value.trim() ? inOrder()[0] : undefined);
  });
  coloring.addEventListener("input", paint);
  sheet.addEventListener("scroll", showView);
  new ResizeObserver(showView).observe(sheet);

  // A mouse drags the sheet. One finger scrolls it, as the browser does by itself, and two zoom.
  let held;
  svg.addEventListener("pointerdown", (event) => {
    held = { x: event.x, y: event.y, place: placeOf(event.x, event.y), isDragged: false };
  });
  svg.addEventListener("pointermove", (event) => {
    if (!held || event.pointerType !== "mouse" || event.buttons !== 1) return;
    held.isDragged ||= Math.hypot(event.x - held.x, event.y - held.y) > 4;
    if (!held.isDragged) return;
    svg.setPointerCapture(event.pointerId);
    bring(held.place, [event.x, event.y]);
  });
  svg.addEventListener("click", (event) => {
    if (held?.isDragged) return;
    const farEnd = event.target.closest("[data-leads-to]")?.dataset.leadsTo;
    if (farEnd) show(layerAt(farEnd));
    else pick(layers.find((layer) => layer.node.contains(event.target)));
  });
  const onZoomWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    // A wheel's notch is worth many of a touchpad's steps.
    zoom(scale * ZOOM_STEP ** Math.min(Math.max(-event.deltaY / 30, -1), 1), [event.x, event.y]);
  };
  sheet.addEventListener("wheel", onZoomWheel, { passive: false });
  let pinch;
  const onTouch = (event) => {
    if (event.touches.length !== 2) return;
    const [a, b] = event.touches;
    const middle = [(a.clientX + b.clientX) / 2, (a.clientY + b.clientY) / 2];
    const spread = Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    if (event.cancelable) event.preventDefault();
    if (event.type === "touchstart") pinch = { spread, scale, place: placeOf(...middle) };
    else if (pinch) zoom((pinch.scale * spread) / pinch.spread, middle, pinch.place);
  };
  for (const type of ["touchstart", "touchmove"]) sheet.addEventListener(type, onTouch, { passive: false });

  const onStrip = (event) => {
    if (event.buttons !== 1) return;
    strip.setPointerCapture(event.pointerId);
    const { y } = placeOf(0, event.y, strip.getBoundingClientRect());
    const nearest = layers.reduce((a, b) => (Math.abs(b.y - y) < Math.abs(a.y - y) ? b : a));
    bring({ x: nearest.x, y }, inFrame(0.5, 0.5));
  };
  for (const type of ["pointerdown", "pointermove"]) strip.addEventListener(type, onStrip);

  paint();
  // A graph that is wider than its frame may have an empty corner, so start at its highest layer.
  const highest = layers.reduce((a, b) => (b.y < a.y ? b : a));
  zoom(readableScale(), inFrame(0.5, 0), { x: highest.x, y: 0 });

  keepState("graph", {
    read: () => ({
      text: search.value,
      coloring: coloring.value,
      position: picked?.position,
      scale,
      middle: placeOf(...inFrame(0.5, 0.5)),
    }),
    restore(state) {
      search.value = state.text;
      coloring.value = state.coloring;
      find();
      paint();
      pick(layerAt(state.position));
      zoom(state.scale, inFrame(0.5, 0.5), state.middle);
    },
    arrive(id) {
      const layer = layerAt(linkedPosition(id));
      if (!layer) return;
      if (!found.includes(layer)) {
        search.value = "";
        find();
      }
      show(layer);
      sheet.focus({ preventScroll: true });
    },
  });
})();
