// The list of runs.

import { get } from "./api.js";
import { badge, el, linkTo, setText, sleep, untilVisible } from "./dom.js";

const PAGE = 50;
const LARGEST_PAGE = 1000;
const [list, note, more, statusFilter, agentFilter] = [
  "runs",
  "runs-note",
  "more",
  "status-filter",
  "agent-filter",
].map((id) => document.getElementById(id));

let runs = [];
let size = PAGE;
let selected = null;
let watched = null;
let latest = 0;
let drawn = "";

export async function keepListing() {
  statusFilter.onchange = agentFilter.onchange = () => refresh(PAGE);
  more.onclick = () => refresh(size + PAGE);
  while (true) {
    await untilVisible();
    await refresh(size);
    await sleep(2000);
  }
}

export function select(id) {
  selected = id;
  watched = null;
  draw();
}

/** Temporal's list trails a run by a moment, and the open run's events do not. */
export function report(run) {
  watched = run;
  draw();
}

export function offerAgents(names) {
  const offered = new Set([...agentFilter.options].map((option) => option.value));
  for (const name of new Set(names)) {
    if (name && !offered.has(name)) agentFilter.append(new Option(name, name));
  }
}

async function refresh(newSize) {
  size = newSize;
  const mine = ++latest;
  const filters = Object.entries({ status: statusFilter.value, agent: agentFilter.value });
  const chosen = filters.filter(([, value]) => value);
  try {
    const page = await get(`runs?${new URLSearchParams([...chosen, ["page_size", size]])}`);
    if (mine !== latest) return;
    runs = page.runs;
    more.hidden = !page.next_page_token || size >= LARGEST_PAGE;
    setText(note, runs.length ? "" : chosen.length ? "No run matches." : "No runs yet.");
    offerAgents(runs.map((run) => run.agent));
    draw();
  } catch (error) {
    setText(note, error.message);
  }
}

function draw() {
  const rows = runs.map((run) => ({
    ...run,
    status: run.id === watched?.id ? watched.status : run.status,
    age: age(run.started_at),
    current: run.id === selected,
  }));
  // Replacing a row under the pointer would swallow a click.
  if (drawn === (drawn = JSON.stringify(rows))) return;
  const focused = list.contains(document.activeElement) && document.activeElement.hash;
  list.replaceChildren(...rows.map(row));
  [...list.children].find((link) => link.hash === focused)?.focus();
}

function row(run) {
  return el(
    "a",
    { href: linkTo(run.id), ariaCurrent: run.current ? "page" : null },
    el("strong", {}, run.agent || "(starting)"),
    badge(run.status),
    el("code", { title: run.id }, run.id),
    el("time", { title: new Date(run.started_at).toLocaleString() }, run.age),
  );
}

function age(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : new Date(time).toLocaleDateString();
}
