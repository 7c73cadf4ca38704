// The player: which step is chosen, what is said of it, and the buttons and keys.
let player = null;

function drawStep() {
  const step = steps[current];
  const what = `${taskOf(step)}${step.lane === null ? "" : ": "}${step.text}`;
  const isChoice = step.kind !== "verdict" && !step.log;
  const others = `Could have run instead: ${step.others?.join("; ") ?? "nothing"}`;
  byId("step").replaceChildren(
    html("h2", "", `${isChoice ? "Chosen at" : "At"} ${seconds(step.time)}`),
    html("p", "what", step.result ? `${what} → ${step.result}` : what),
    ...(step.source ? [html("small", "", step.source[1]), html("pre", "", step.source[2])] : []),
    ...(isChoice ? [html("p", "", html("small", "", others))] : []),
  );
  byId("conditions").replaceChildren(...conditionsAt(current).map(({ text }) => html("p", "", text)));
}

function drawFailure() {
  const isThere = current === failingStep, isCycle = trace.cycle.length > 0;
  const ring = trace.cycle.flatMap(([task, wanted, other, why]) => [
    html("div", "party", task),
    html("div", "edge", `waits for ${wanted}`, html("small", "", `${other} ${why}`)),
  ]);
  const cycle = [html("h2", "", "The cycle"), html("div", "ring", ...ring)];
  byId("cycle").replaceChildren(...(isThere && isCycle ? cycle : []));
  const text = trace.traceback ?? (isCycle ? trace.message : "");
  const traceback = [html("h2", "", isCycle ? "Stacks" : "Traceback"), html("pre", "", text)];
  byId("traceback").replaceChildren(...(isThere && text ? traceback : []));
}

function draw() {
  const now = stateAfter(current), before = stateAfter(shown[rowOf[current] - 1] ?? -1);
  byId("position").textContent = `Step ${current + 1} of ${steps.length}`;
  drawHeads();
  drawChart();
  drawStep();
  drawFailure();
  byId("checks").replaceChildren(...Object.entries(now.checks).map(([name, state]) =>
    html("p", state, html("span", "", name), " ", html("span", "", state))));
  drawTables(now.tables, before.tables);
}

function go(index) {
  if (!steps[index]) return;
  if (index !== current) byId("about").scrollTop = 0;
  current = index;
  const chart = byId("chart"), top = rowOf[index] * ROW;
  const room = chart.clientHeight - byId("heads").getBoundingClientRect().height;
  chart.scrollTop = Math.min(Math.max(chart.scrollTop, top + 2 * ROW - room), Math.max(0, top - ROW));
  draw();
}

const move = (rows) => go(shown[rowOf[current] + rows]);

function toggleGroup(group) {
  if (!group || byId("unfold").checked) return;
  group.isOpen = !group.isOpen;
  layOut();
  draw();
}

function togglePlay() {
  clearInterval(player);
  if (!player && current >= failingStep) go(shown[0]);
  player = player ? null : setInterval(() => (current === lastStep ? togglePlay() : move(1)), 800);
  byId("play").textContent = player ? "Pause" : "Play";
}

async function copy() {
  getSelection().selectAllChildren(byId("example"));
  try {
    await navigator.clipboard.writeText(trace.example);
    byId("copied").textContent = "Copied.";
  } catch {
    byId("copied").textContent = "The browser refused to copy. The text is selected: press Ctrl+C or ⌘C.";
  }
}

const buttons = {
  first: () => go(shown[0]), previous: () => move(-1), play: togglePlay,
  next: () => move(1), last: () => go(lastStep), copy,
  theme: () => document.documentElement.classList.toggle("dark"),
};
const KEYS = {
  ArrowLeft: buttons.previous, ArrowUp: buttons.previous,
  ArrowRight: buttons.next, ArrowDown: buttons.next,
  Home: buttons.first, End: buttons.last, p: togglePlay,
  f: () => {
    toggleGroup(groupOf[current] ?? groupOf[current - 1]);
    go(current);
  },
};
for (const [id, command] of Object.entries(buttons)) byId(id).onclick = command;
document.onkeydown = (event) => {
  const pane = event.target.closest(".pane");
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const sideways = event.shiftKey && { ArrowLeft: -120, ArrowRight: 120 }[key];
  const scrollsPane = pane && /Up|Down/.test(key);
  if (!KEYS[key] || event.altKey || event.ctrlKey || event.metaKey || scrollsPane) return;
  event.preventDefault();
  if (sideways) (pane ?? byId("chart")).scrollLeft += sideways;
  else KEYS[key]();
};
byId("unfold").onchange = () => {
  groupOf.forEach((group) => (group.isOpen = false));
  layOut();
  go(current);
};
byId("chart").onscroll = drawChart;
window.onresize = () => go(current);

document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
document.title = `${trace.title} - ${trace.machine}`;
document.querySelector("header").classList.toggle("passed", trace.passed);
byId("title").textContent = trace.title;
byId("message").textContent = trace.cycle.length ? "" : trace.message;
byId("example").textContent = trace.example;
byId("origin").textContent = [...trace.notes, trace.machine, trace.origin].join("\n");
layOut();
byId("folded").textContent = `Show ${steps.length - shown.length} folded steps`;
go(failingStep);
