// The trace as the page reads it: its steps, which of them are folded, and the faults that last.
// Everything from the trace is set as textContent, never as markup.
const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("trace").textContent);
const { steps, lanes, lines } = trace;

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// A failure that is no step's doing gets a row of its own.
function addVerdict(text) {
  const last = steps.findLast((step) => !step.log), { checks } = last ?? {};
  if (checks) {
    const unbroken = ([name, state]) => [name, state === "broken" ? "not yet" : state];
    last.checks = Object.fromEntries(Object.entries(checks).map(unbroken));
  }
  const time = last?.until ?? last?.time ?? 0;
  steps.push({ kind: "verdict", time, lane: null, text, result: "", checks });
}

if (trace.verdict) addVerdict(trace.verdict);
else if (!trace.passed && steps.every((step) => step.log)) addVerdict("before the first step");
const lastStep = steps.length - 1;
const failingStep = Math.max(0, steps.findLastIndex((step) => !step.log));
for (const index of steps.length ? [failingStep, lastStep] : []) steps[index].folded = false;

// For each folded step, its run of folded steps: from `start` up to, and without, `end`.
const groupOf = [];
steps.forEach((step, index) => {
  if (!step.folded) return;
  groupOf[index] = groupOf[index - 1] ?? { start: index, isOpen: false };
  groupOf[index].end = index + 1;
});

let shown = [], rowOf = [], current = failingStep, digits = 3;
const taskOf = (step) => (step.lane === null ? "" : lanes[step.lane].label);
const isShown = (index) => Number.isInteger(rowOf[index]);
const seconds = (time) => `${+time.toFixed(digits)} s`;

function fold(showsAll) {
  shown = [];
  rowOf = steps.map((step, index) => {
    // The chosen step is never folded away, so that folding does not move the reader.
    if (!step.folded || showsAll || groupOf[index].isOpen || index === current) {
      return shown.push(index) - 1;
    }
    return shown.length - 0.68; // just under the last step shown before it
  });
  const times = [...new Set(shown.map((index) => steps[index].time))];
  digits = 3;
  while (digits < 6 && new Set(times.map(seconds)).size < times.length) digits++;
}

const isDeath = (step) =>
  step.action ? /^(crash|restart)$/.test(step.action) && step.text.includes(": killed")
    : step.text === "exits" && !step.log;

// Each is in force after step `start`, and no longer after step `end`.
function findConditions() {
  const found = [];
  let open = [];
  steps.forEach((step, index) => {
    const heals = ["heal", "end"].includes(step.action);
    const runs = step.action === "restart" || ["point", "held"].includes(step.kind);
    const isOver = ({ kind, nodes }) => (kind === "down" ? runs && nodes[0] === step.node : heals);
    for (const condition of open.filter(isOver)) condition.end = index;
    open = open.filter((condition) => !isOver(condition));
    const begin = (kind, nodes, text) => {
      if (open.some((condition) => condition.text === text)) return;
      found.push({ kind, nodes, text, start: index, end: steps.length });
      open.push(found.at(-1));
    };
    if (isDeath(step) && step.action !== "restart") {
      begin("down", [step.node], `${step.node} is down`);
    } else if (step.action === "outage") {
      begin("outage", [], `${step.node || "Every node"} is cut off from storage`);
    } else if (step.action === "partition" && step.other) {
      const nodes = [step.node, step.other].sort();
      begin("partition", nodes, `Nothing passes between ${nodes.join(" and ")}`);
    }
  });
  return found;
}

const conditions = findConditions();
const conditionsAt = (index) => conditions.filter(({ start, end }) => start <= index && index < end);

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
