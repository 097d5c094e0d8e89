// A graph that is wider than its frame may have an empty corner, so start at its first node.
for (const frame of document.querySelectorAll(".graph")) {
  const nodes = [...frame.querySelectorAll(".node")].map((node) => node.getBoundingClientRect());
  const first = nodes.reduce((highest, node) => (node.top < highest.top ? node : highest), nodes[0]);
  if (first) frame.scrollLeft += first.x + first.width / 2 - frame.getBoundingClientRect().x - frame.clientWidth / 2;
}
