// The stores' tables, with what the chosen step changed in them.
const MOST_TABLE_ROWS = 12, MOST_CHANGES = 50, CONTEXT = 2;

// Gives each entry of `now` that has no partner the first free one of `old` with an equal key.
function pairUp(old, now, keyOf, change) {
  const free = new Map();
  for (const entry of old.filter(({ isPaired }) => !isPaired)) {
    const key = keyOf(entry.row);
    if (!free.has(key)) free.set(key, []);
    free.get(key).push(entry);
  }
  for (const entry of now.filter(({ was }) => !was)) {
    const was = free.get(keyOf(entry.row))?.shift();
    if (!was) continue;
    was.isPaired = true;
    Object.assign(entry, { was: was.row, change });
  }
}

// Rows are counted, so a second copy is new. A row that keeps its first cell has changed.
function compare(before, after) {
  const old = before.map((row, place) => ({ row, place, change: "removed" }));
  const now = after.map((row, place) => ({ row, place, change: "added" }));
  pairUp(old, now, (row) => JSON.stringify(row), "");
  pairUp(old, now, (row) => row[0], "changed");
  return [...old.filter((entry) => !entry.isPaired), ...now].sort((a, b) => a.place - b.place);
}

function drawCell(tag, text, was = text) {
  if (was !== text) return html(tag, "", html("del", "", was), " → ", html("ins", "", text));
  const isShort = text.length <= 12 || (text.length <= 32 && !text.includes(" "));
  return html(tag, isShort ? "short" : "", text);
}

const drawEntry = ({ row, was, change }) =>
  html("tr", change, ...row.map((text, column) => drawCell("td", text, was?.[column])));

// The places worth showing at first: the changes with their neighbours, or else the top.
function briefly(entries) {
  const places = [...entries.keys()];
  const changes = places.filter((place) => entries[place].change).slice(0, MOST_CHANGES);
  if (!changes.length || entries.length <= MOST_TABLE_ROWS) return places.slice(0, MOST_TABLE_ROWS);
  return places.filter((place) => changes.some((change) => Math.abs(change - place) <= CONTEXT));
}

function drawTable(name, now, before) {
  const entries = compare(before?.rows ?? [], now?.rows ?? []), { columns } = now ?? before;
  const head = html("tr", "", ...columns.map((text) => drawCell("th", text)));
  const table = html("table", "", head), brief = briefly(entries);
  brief.forEach((place, nth) => {
    const skipped = place - (brief[nth - 1] ?? -1) - 1;
    if (skipped) {
      const cell = html("td", "", `⋯ ${skipped} unchanged`);
      cell.colSpan = columns.length;
      table.append(html("tr", "gap", cell));
    }
    table.append(drawEntry(entries[place]));
  });
  const tally = ["added", "changed", "removed"].flatMap((change) => {
    const count = entries.filter((entry) => entry.change === change).length;
    return count ? `${count} ${change}` : [];
  });
  const title = html("h2", "", entries.length ? name : `${name} (empty)`);
  if (tally.length) title.append(" · ", html("span", "tally", tally.join(", ")));
  const box = html("div", "", title, table);
  if (brief.length < entries.length) {
    const more = html("button", "", `Show all ${entries.length} rows`);
    more.onclick = () => {
      table.replaceChildren(head, ...entries.map(drawEntry));
      byId("state").focus({ preventScroll: true });
      more.remove();
    };
    box.append(more);
  }
  box.dataset.table = name;
  const isNews = tally.length > 0 || (trace.cycle.length > 0 && name.endsWith(": locks"));
  const rank = name === "waiting tasks" ? 3 : name === "files" ? (isNews ? 1 : 4) : isNews ? 0 : 2;
  return { rank, box };
}

function drawTables(now, before) {
  const names = [...new Set([...now.keys(), ...before.keys()])];
  const drawn = names.map((name) => drawTable(name, now.get(name), before.get(name)));
  drawn.sort((a, b) => a.rank - b.rank);
  byId("tables").replaceChildren(...drawn.map(({ box }) => box));
  const pane = byId("state"), first = drawn[0]?.box.querySelector(".added, .changed, .removed");
  if (!first) return;
  pane.scrollTop = 0;
  const row = first.getBoundingClientRect(), view = pane.getBoundingClientRect();
  pane.scrollTop = Math.min(row.top - view.top - ROW, row.bottom - view.bottom + 2 * ROW);
}
