
"use strict";
// Everything from the trace is set as textContent, never as markup.
const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("trace").textContent);
const { steps, lanes, lines } = trace;
const ROW = 24, GUTTER = 108, MOST_TABLE_ROWS = 12;
const FAULTS = ["crash", "restart", "outage", "skew"];
const lastStep = steps.length - 1;
const opened = new Set();
let shown = [], rowOf = [], xOf = new Map(), chartWidth = 0, current = lastStep, player = null;

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS(byId("lines").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const taskOf = (step) => (step.lane === null ? "" : lanes[step.lane].label);
const isShown = (index) => Number.isInteger(rowOf[index]);
const seconds = (time) => `${+time.toFixed(time < 100 ? 3 : 0)} s`;

function layOut() {
  const all = byId("unfold").checked;
  shown = [];
  // A folded step sits just under the last step shown before it.
  rowOf = steps.map((step, index) => {
    if (step.folded && !all && !opened.has(index)) return shown.length - 0.68;
    return shown.push(index) - 1;
  });
  const used = new Set(shown.map((index) => steps[index].lane));
  for (const line of lines) {
    const isClient = lanes[line.source].kind === "client" && used.has(line.target);
    if ((isShown(line.end) && line.style !== "waits") || isClient) used.add(line.source).add(line.target);
  }
  const rank = (lane) => `${{ client: 0, task: 1, store: 2 }[lane.kind]}${lane.node}`;
  const order = [...used].filter((lane) => lane !== null);
  order.sort((a, b) => rank(lanes[a]).localeCompare(rank(lanes[b])) || a - b);
  const gap = Math.max(20, Math.min(44, 240 / order.length));
  xOf = new Map(order.map((lane, place) => [lane, GUTTER + place * gap]));
  chartWidth = GUTTER + (order.length - 1) * gap + 20;
  drawHeads(order);
  byId("sheet").style.height = `${shown.length * ROW + 8}px`;
  byId("sheet").style.minWidth = `${chartWidth + 360}px`;
}

function drawHeads(order) {
  const longest = Math.min(28, Math.max(6, ...order.map((lane) => lanes[lane].label.length)));
  const height = 18 + longest * 4.2;
  byId("heads").setAttribute("height", height);
  byId("heads").setAttribute("width", chartWidth + 360);
  byId("heads").replaceChildren(...order.map((lane) => {
    const transform = `translate(${xOf.get(lane)} ${height - 4}) rotate(-35)`;
    return svg("text", { class: lanes[lane].kind, transform }, lanes[lane].label);
  }));
}

function drawRow(row) {
  const index = shown[row], step = steps[index], before = shown[row - 1] ?? -1;
  const isFault = FAULTS.includes(step.action) || /^fails|reply lost$|^delayed on/.test(step.result);
  const classes = ["row", step.kind, step.action === "release" && "release", isFault && "fault"];
  const element = html("div", [...classes, index > current && "later"].filter(Boolean).join(" "));
  element.style.cssText = `top: ${row * ROW}px; padding-left: ${chartWidth}px`;
  element.setAttribute("role", "listitem");
  if (index === current) element.setAttribute("aria-current", "step");
  element.title = `${taskOf(step)} ${step.text} ${step.result}`.trim();
  element.onclick = () => go(index);
  if (index - before > 1) {
    const fold = html("button", "fold", `+${index - before - 1}`);
    fold.title = "Show the steps folded before this one";
    fold.tabIndex = -1;
    fold.onclick = () => {
      for (let hidden = before + 1; hidden < index; hidden++) opened.add(hidden);
      layOut();
    };
    element.append(fold);
  }
  if (steps[before]?.time !== step.time) element.append(html("span", "time", seconds(step.time)));
  if (step.lane !== null) element.append(html("span", "who", taskOf(step)));
  element.append(html("span", "text", step.text), html("span", "result", step.result));
  if (index === lastStep && !trace.passed) element.append(html("span", "breaks", "fails here"));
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

// A folded step draws nothing, unless it is a call's start or answers the row above it.
function isDrawn(line) {
  if (!xOf.has(line.source) || !xOf.has(line.target)) return false;
  if (isShown(line.start) || (isShown(line.end) && line.style !== "waits")) return true;
  const above = steps[shown[Math.floor(rowOf[line.start])]];
  const answers = line.style === "reply" && above?.lane === line.target;
  return lanes[line.source].kind === "client" || (answers && isShown(line.start - 1));
}

function drawOutages(yOf) {
  const stores = [...xOf].filter(([lane]) => lanes[lane].kind === "store").map(([, x]) => x);
  return shown.filter((index) => steps[index].action === "outage").flatMap((start) => {
    const end = shown.find((i) => i > start && ["heal", "end"].includes(steps[i].action)) ?? lastStep;
    const band = { class: "outage", y: yOf(start), width: 20, height: yOf(end) - yOf(start) };
    return stores.map((x) => svg("rect", { ...band, x: x - 10 }));
  });
}

// Only the rows in view exist, so a long trace costs no more than a short one.
function drawChart() {
  const chart = byId("chart");
  const first = Math.max(0, Math.floor(chart.scrollTop / ROW) - 10);
  const end = Math.min(shown.length, first + Math.ceil(chart.clientHeight / ROW) + 20);
  const rows = Array.from({ length: Math.max(0, end - first) }, (_, offset) => first + offset);
  byId("rows").replaceChildren(...rows.map(drawRow));
  const yOf = (index) => (rowOf[index] - first + 0.5) * ROW, height = rows.length * ROW;
  const marks = rows.map((row) => shown[row]).flatMap((index) => {
    const step = steps[index], y = yOf(index);
    if ((step.action && step.text.includes(": killed")) || step.text === "exits") {
      const dead = [...xOf].filter(([lane]) => lanes[lane].node === step.node);
      return svg("g", { class: "failed" }, ...dead.map(([, x]) => cross(x, y)));
    }
    if (step.lane === null) return [];
    return svg("g", {}, svg("circle", { cx: xOf.get(step.lane), cy: y, r: 2.5 }));
  });
  const inView = lines.filter((line) => rowOf[line.end] >= first && rowOf[line.start] < end);
  byId("lines").style.cssText = `top: ${first * ROW}px; width: ${chartWidth}px; height: ${height}px`;
  byId("lines").replaceChildren(
    ...[...xOf].map(([lane, x]) =>
      svg("line", { class: `lane ${lanes[lane].kind}`, x1: x, x2: x, y1: 0, y2: height })),
    ...drawOutages(yOf),
    ...inView.filter(isDrawn).map((line) => drawLine(line, yOf)),
    ...marks,
  );
}

function stateAfter(last) {
  const tables = new Map();
  let checks = {};
  for (const step of steps.slice(0, last + 1)) {
    checks = step.checks ?? checks;
    for (const [name, change] of Object.entries(step.tables ?? {})) {
      const rows = tables.get(name)?.rows ?? [];
      if (change === null) tables.delete(name);
      else tables.set(name, { columns: change.columns, rows });
      if (change !== null) rows.splice(change.at, change.drop, ...change.rows);
    }
  }
  return { tables, checks };
}

function drawTable(name, now, before) {
  const keys = (table) => new Set((table?.rows ?? []).map((row) => JSON.stringify(row)));
  const were = keys(before), are = keys(now);
  const rows = [
    ...(before?.rows ?? []).filter((row) => !are.has(JSON.stringify(row))).map((r) => ["removed", r]),
    ...(now?.rows ?? []).map((row) => [were.has(JSON.stringify(row)) ? "" : "added", row]),
  ];
  const cell = (tag, text) => html(tag, text.length <= 12 || (text.length <= 32 && !text.includes(" ")) ? "short" : "", text);
  const line = (className, tag, cells) => html("tr", className, ...cells.map((c) => cell(tag, c)));
  const table = html("table", "", line("", "th", (now ?? before).columns));
  const fill = (list) => table.append(...list.map(([change, row]) => line(change, "td", row)));
  const brief = rows.filter(([change], place) => change || place < MOST_TABLE_ROWS).slice(0, 50);
  fill(brief);
  const box = html("div", "", html("h2", "", rows.length ? name : `${name} (empty)`), table);
  if (brief.length < rows.length) {
    const more = html("button", "", `Show all ${rows.length} rows`);
    more.onclick = () => {
      table.replaceChildren(table.firstChild);
      fill(rows);
      more.remove();
    };
    box.append(more);
  }
  box.dataset.table = name;
  const isNews = rows.some(([change]) => change) || (trace.cycle.length && name.endsWith(": locks"));
  return [{ "waiting tasks": 2, files: 3 }[name] ?? (isNews ? 0 : 1), box];
}

function drawState() {
  const step = steps[current];
  const now = stateAfter(current), before = stateAfter(shown[rowOf[current] - 1] ?? -1);
  const what = `${taskOf(step)}${step.lane === null ? "" : ": "}${step.text}`;
  byId("step").replaceChildren(
    html("h2", "", `Chosen at ${seconds(step.time)}`),
    html("p", "what", step.result ? `${what} → ${step.result}` : what),
    ...(step.source ? [html("small", "", step.source[1]), html("pre", "", step.source[2])] : []),
    html("p", "", html("small", "", `Could have run instead: ${step.others?.join("; ") ?? "nothing"}`)),
  );
  const names = [...new Set([...now.tables.keys(), ...before.tables.keys()])];
  const boxes = names.map((name) => drawTable(name, now.tables.get(name), before.tables.get(name)));
  byId("tables").replaceChildren(...boxes.sort((a, b) => a[0] - b[0]).map(([, box]) => box));
  const checks = Object.entries(now.checks).map(([name, state]) =>
    html("p", state, html("span", "", name), " ", html("span", "", state)));
  byId("checks").replaceChildren(...checks);
  const ring = trace.cycle.flatMap(([task, wanted, other, why]) => [
    html("div", "party", task),
    html("div", "edge", `waits for ${wanted}`, html("small", "", `${other} ${why}`)),
  ]);
  const cycle = [html("h2", "", "The cycle"), html("div", "ring", ...ring)];
  byId("cycle").replaceChildren(...(ring.length && current === lastStep ? cycle : []));
}

function go(index) {
  if (index === undefined || index < 0) return;
  current = index;
  const chart = byId("chart"), top = rowOf[index] * ROW;
  const room = chart.clientHeight - byId("heads").getBoundingClientRect().height;
  chart.scrollTop = Math.min(Math.max(chart.scrollTop, top + 2 * ROW - room), Math.max(0, top - ROW));
  byId("position").textContent = `Step ${index + 1} of ${steps.length}`;
  drawChart();
  drawState();
}

const move = (rows) => go(shown[rowOf[current] + rows]);

function togglePlay() {
  clearInterval(player);
  if (!player && current === lastStep) go(shown[0]);
  player = player ? null : setInterval(() => (current === lastStep ? togglePlay() : move(1)), 800);
  byId("play").textContent = player ? "Pause" : "Play";
}

const commands = {
  first: () => go(shown[0]), previous: () => move(-1), play: togglePlay,
  next: () => move(1), last: () => go(lastStep),
  theme: () => document.documentElement.classList.toggle("dark"),
  copy: () => {
    getSelection().selectAllChildren(byId("example"));
    navigator.clipboard.writeText(trace.example).then(() => (byId("copy").textContent = "Copied"));
  },
};
const KEYS = {
  ArrowLeft: "previous", ArrowUp: "previous", ArrowRight: "next", ArrowDown: "next",
  Home: "first", End: "last", p: "play",
};
for (const [id, command] of Object.entries(commands)) byId(id).onclick = command;
document.onkeydown = (event) => {
  const scrollsAside = event.target.closest("aside") && /Up|Down/.test(event.key);
  if (!KEYS[event.key] || event.altKey || event.ctrlKey || event.metaKey || scrollsAside) return;
  event.preventDefault();
  commands[KEYS[event.key]]();
};
byId("unfold").onchange = () => {
  opened.clear();
  layOut();
  go(shown[Math.ceil(rowOf[current])]);
};
byId("chart").onscroll = window.onresize = drawChart;

document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
document.title = `${trace.title} - ${trace.machine}`;
document.querySelector("header").classList.toggle("passed", trace.passed);
byId("title").textContent = trace.title;
byId("message").textContent = trace.cycle.length ? "" : trace.message;
byId("example").textContent = trace.example;
byId("origin").textContent = [...trace.notes, trace.machine, trace.origin].join("\n");
layOut();
byId("folded").textContent = `Show ${steps.length - shown.length} folded steps`;
go(lastStep);
