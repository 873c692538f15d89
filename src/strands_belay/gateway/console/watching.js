// Follows the events of every run on the page over one connection. A browser has only six for a
// host, and with those taken a Stop would never be sent.

import { isRetryable, parse, request, sleep, untilVisible } from "./api.js";

const MOST = 100;
const PASSING = ["unavailable", "refused", "too_many"];
const watchers = new Set();
let connection = null;

/** Gives `onEvent` each event of a run once, across lost connections, until the run ends. */
export function watch(id, { signal, onEvent, onError }) {
  const watcher = { id, cursor: "", onEvent, onError };
  watchers.add(watcher);
  signal.addEventListener("abort", () => watchers.delete(watcher) && reconnect());
  reconnect();
}

// Tabs that are out of sight give their connections back.
document.addEventListener("visibilitychange", reconnect);

function reconnect() {
  connection?.abort();
  connection = new AbortController();
  follow(connection.signal);
}

async function follow(signal) {
  // The parts of a page begin to watch at about the same time.
  await sleep(20);
  await untilVisible();
  while (watchers.size && !signal.aborted) {
    const some = [...watchers].slice(0, MOST);
    try {
      await read(some, signal);
      if (some.some((it) => watchers.has(it))) throw new Error("The stream ended early.");
    } catch (error) {
      if (signal.aborted) return;
      const message = isRetryable(error) ? "Reconnecting. The run is not affected." : error.message;
      for (const it of some) watchers.has(it) && it.onError(message);
      await sleep(1000);
    }
  }
}

async function read(some, signal) {
  const body = { runs: some.map((it) => it.id), after: some.map((it) => it.cursor) };
  const response = await request("ui/watch", { method: "POST", body, signal });
  for (const watcher of some) watcher.onError("");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    for (let chunk; !(chunk = await reader.read()).done && !signal.aborted; ) {
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines.filter((it) => it.startsWith("data: "))) {
        const [place, event] = parse(line.slice("data: ".length));
        if (watchers.has(some[place])) deliver(some[place], event);
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

function deliver(watcher, event) {
  if (event.type === "error" && PASSING.includes(event.code)) throw new Error(event.message);
  if (["error", "finished"].includes(event.type)) watchers.delete(watcher);
  if (event.type === "error") return watcher.onError(event.message);
  watcher.cursor = event.cursor;
  watcher.onEvent(event);
}
