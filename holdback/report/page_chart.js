// The sequence chart: a row for each step shown, and the lanes and arrows beside the rows.
const ROW = 24, LETTER = 7.3, TEXT_WIDTH = 360, LONGEST_LABEL = 26;
const FAULTS = ["crash", "restart", "outage", "partition", "skew"];
let xOf = new Map(), gap = 0, chartWidth = 0;

function svg(tag, attributes, ...children) {
  const element = document.createElementNS(byId("lines").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Clients, then each node with its tasks, then the stores.
function lanesInUse() {
  const used = new Set(shown.map((index) => steps[index].lane));
  used.delete(null);
  for (const line of lines) {
    const isClient = lanes[line.source].kind === "client" && used.has(line.target);
    const isSeen = line.style !== "waits" && (isShown(line.start) || isShown(line.end));
    if (isSeen || isClient) used.add(line.source).add(line.target);
  }
  for (const node of new Set(conditions.flatMap(({ nodes }) => nodes))) {
    const own = [...lanes.keys()].filter((lane) => lanes[lane].node === node);
    if (!own.length || own.some((lane) => used.has(lane))) continue;
    used.add(own.find((lane) => lanes[lane].kind === "store") ?? own[0]);
  }
  const side = ({ kind, node }) => (kind === "client" ? 0 : node ? 1 : 2);
  const compare = (a, b) =>
    side(a) - side(b) || a.node.localeCompare(b.node, "en", { numeric: true }) ||
    (a.kind === "task") - (b.kind === "task");
  return [...used].sort((a, b) => compare(lanes[a], lanes[b]) || a - b);
}

function layOut() {
  fold(byId("unfold").checked);
  const longest = shown.reduce((most, i) => Math.max(most, seconds(steps[i].time).length), 5);
  const gutter = 60 + longest * LETTER, order = lanesInUse();
  gap = Math.max(20, Math.min(44, 240 / order.length));
  xOf = new Map(order.map((lane, place) => [lane, gutter + place * gap]));
  chartWidth = gutter + (order.length - 1) * gap + 24;
  byId("sheet").style.cssText = `height: ${shown.length * ROW + 8}px;
    min-width: ${chartWidth + TEXT_WIDTH}px; --time: ${longest * LETTER}px`;
  drawHeads();
}

const placesOf = (node) => [...xOf].filter(([lane]) => lanes[lane].node === node).map(([, x]) => x);

function drawHeads() {
  // The closer the lanes, the steeper their labels must be to keep clear of each other.
  const slope = Math.max(0.57, 15.5 / gap), degrees = Math.asin(slope) * 57.3;
  const inUse = [...xOf.keys()].map((lane) => lanes[lane]);
  const longest = Math.min(LONGEST_LABEL, Math.max(6, ...inUse.map(({ label }) => label.length)));
  const height = 22 + longest * LETTER * slope;
  const down = conditionsAt(current).filter(({ kind }) => kind === "down").map((c) => c.nodes[0]);
  const labels = [...xOf].map(([lane, x]) => {
    const { kind, label, node } = lanes[lane];
    const transform = `translate(${x} ${height - 9}) rotate(${-degrees})`;
    const text = label.length > longest ? `${label.slice(0, longest - 7)}…${label.slice(-6)}` : label;
    const className = down.includes(node) ? `${kind} down` : kind;
    return svg("text", { class: className, transform }, text, svg("title", {}, label));
  });
  const brackets = [...new Set(inUse.map(({ node }) => node))].filter(Boolean).map(placesOf).map((xs) =>
    svg("path", { class: "node", d: `M${xs[0] - 5} ${height - 2}H${xs.at(-1) + 5}` }));
  byId("heads").setAttribute("height", height);
  byId("heads").setAttribute("width", chartWidth + TEXT_WIDTH);
  byId("heads").replaceChildren(...labels, ...brackets);
}

// It is on the first row shown from its group's start on, so it stays put as the group opens.
function foldButton(before) {
  const group = groupOf[before + 1];
  if (!group || group.start !== before + 1 || byId("unfold").checked) return [];
  const size = group.end - group.start;
  const hidden = rowOf.slice(group.start, group.end).filter((row) => !Number.isInteger(row)).length;
  if (!group.isOpen && !hidden) return [];
  const button = html("button", "fold", group.isOpen ? `−${size}` : `+${hidden}`);
  button.title = `${group.isOpen ? "Fold these steps" : "Show the steps folded here"} (F)`;
  button.dataset.group = group.start;
  button.setAttribute("aria-expanded", group.isOpen);
  button.onclick = (event) => {
    event.stopPropagation();
    toggleGroup(group);
  };
  return [button];
}

function drawRow(row) {
  const index = shown[row], step = steps[index], before = shown[row - 1] ?? -1;
  const isFault = FAULTS.includes(step.action) || /^fails|reply lost$|^delayed on/.test(step.result);
  const classes = ["row", step.kind, step.action === "release" && "release", step.log ? "log" : isFault && "fault"];
  const element = html("div", [...classes, index > current && "later"].filter(Boolean).join(" "));
  element.style.cssText = `top: ${row * ROW}px; padding-left: ${chartWidth}px`;
  element.setAttribute("role", "listitem");
  if (index === current) element.setAttribute("aria-current", "step");
  element.title = `${taskOf(step)} ${step.text} ${step.result}`.trim();
  element.onclick = () => go(index);
  element.append(...foldButton(before));
  if (steps[before]?.time !== step.time) element.append(html("span", "time", seconds(step.time)));
  if (step.lane !== null) element.append(html("span", "who", taskOf(step)));
  element.append(html("span", "text", step.text), html("span", "result", step.result));
  if (index === failingStep && !trace.passed) element.append(html("span", "breaks", "fails here"));
  return element;
}

function cross(x, y) {
  return svg("path", { d: `M${x - 5} ${y - 5}l10 10m0 -10l-10 10` });
}

function drawLine(line, yOf) {
  const x1 = xOf.get(line.source), y1 = yOf(line.start), y2 = yOf(line.end);
  const x2 = line.style === "failed" ? (x1 + xOf.get(line.target)) / 2 : xOf.get(line.target);
  const group = svg("g", { class: line.style + (line.start > current ? " later" : "") });
  const drop = line.style === "failed" && steps[line.end].result.endsWith("reply lost") ? 7 : 0;
  group.append(svg("line", { x1, y1: y1 + drop, x2, y2: y2 + drop }));
  if (line.style === "failed") group.append(cross(x2, y2 + drop));
  else if (x1 !== x2) {
    const transform = `translate(${x2} ${y2}) rotate(${Math.atan2(y2 - y1, x2 - x1) * 57.3})`;
    group.append(svg("path", { d: "M-1 0l-6 -3v6z", transform }));
  }
  return group;
}

// A folded step draws nothing, unless it is a call's start or answers a request that is shown.
function isDrawn(line) {
  if (!xOf.has(line.source) || !xOf.has(line.target)) return false;
  if (isShown(line.start) || (isShown(line.end) && line.style !== "waits")) return true;
  if (lanes[line.source].kind === "client") return true;
  const request = line.answers ?? line.start - 1;
  return line.style === "reply" && isShown(request) && steps[request].lane === line.target;
}

function drawCondition({ kind, nodes, start, end }, yOf) {
  const y = yOf(start), bottom = end > lastStep ? yOf(lastStep) + ROW / 2 : yOf(end);
  const band = (x, width) => ({ x, y, width, height: bottom - y });
  if (kind === "outage") {
    const stores = [...xOf].filter(([lane]) => lanes[lane].kind === "store" && !lanes[lane].node);
    return stores.map(([, x]) => svg("rect", { class: kind, ...band(x - 10, 20) }));
  }
  const [left, right] = nodes.map(placesOf).sort((a, b) => a[0] - b[0]);
  if (!left.length || right?.length === 0) return [];
  if (kind === "down") {
    const gaps = left.map((x) => svg("line", { x1: x, x2: x, y1: y, y2: bottom }));
    const shade = svg("rect", band(left[0] - 8, left.at(-1) - left[0] + 16));
    return svg("g", { class: kind }, ...gaps, shade);
  }
  // A wall beside each of the two. They are one wall unless other nodes lie between.
  const x1 = left.at(-1) + gap / 2, x2 = right[0] - gap / 2;
  const d = `M${x1} ${bottom}V${y}` + (x2 - x1 > 1 ? `H${x2}V${bottom}` : "");
  return svg("path", { class: kind, d });
}

function drawMark(index, yOf) {
  const step = steps[index], y = yOf(index);
  if (isDeath(step)) return svg("g", { class: "failed" }, ...placesOf(step.node).map((x) => cross(x, y)));
  if (step.lane === null || step.log) return [];
  return svg("g", {}, svg("circle", { cx: xOf.get(step.lane), cy: y, r: 2.5 }));
}

// Only the rows in view exist, so a long trace costs no more than a short one.
function drawChart() {
  const chart = byId("chart"), focused = document.activeElement?.dataset.group;
  const first = Math.max(0, Math.floor(chart.scrollTop / ROW) - 10);
  const end = Math.min(shown.length, first + Math.ceil(chart.clientHeight / ROW) + 20);
  const rows = Array.from({ length: Math.max(0, end - first) }, (_, offset) => first + offset);
  byId("rows").replaceChildren(...rows.map(drawRow));
  if (focused) (chart.querySelector(`[data-group="${focused}"]`) ?? chart).focus({ preventScroll: true });
  const yOf = (index) => (rowOf[index] - first + 0.5) * ROW, height = rows.length * ROW;
  const isInView = (span) => (rowOf[span.end] ?? Infinity) >= first && rowOf[span.start] < end;
  byId("lines").style.cssText = `top: ${first * ROW}px; width: ${chartWidth}px; height: ${height}px`;
  byId("lines").replaceChildren(
    ...[...xOf].map(([lane, x]) =>
      svg("line", { class: `lane ${lanes[lane].kind}`, x1: x, x2: x, y1: 0, y2: height })),
    ...conditions.filter(isInView).flatMap((condition) => drawCondition(condition, yOf)),
    ...lines.filter(isInView).filter(isDrawn).map((line) => drawLine(line, yOf)),
    ...rows.flatMap((row) => drawMark(shown[row], yOf)),
  );
  byId("sideways").hidden = chart.scrollWidth <= chart.clientWidth;
}
