// The address bar says what is shown, so a reload or a shared link gives the same page.

import { get, isRetryable } from "./api.js";
import { sleep } from "./dom.js";
import { keepListing, select } from "./list.js";
import { showRun } from "./run.js";
import { showStart } from "./start.js";

const settings = loadSettings();
let leaving = new AbortController();

async function loadSettings() {
  while (true) {
    try {
      const loaded = await get("settings");
      document.getElementById("task-queue").textContent = `Task queue ${loaded.task_queue}`;
      return loaded;
    } catch (error) {
      if (!isRetryable(error)) return {};
      await sleep(2000);
    }
  }
}

function route() {
  leaving.abort();
  leaving = new AbortController();
  const id = runInAddress();
  // A narrow screen has room for the list or the page, not both.
  document.body.classList.toggle("on-page", id !== null || location.hash === "#/new");
  select(id);
  if (id === null) showStart(leaving.signal);
  else showRun(id, settings, leaving.signal);
}

function runInAddress() {
  const escaped = location.hash.match(/^#\/runs\/(.+)/)?.[1];
  try {
    return escaped ? decodeURIComponent(escaped) : null;
  } catch {
    return escaped;
  }
}

addEventListener("hashchange", route);
route();
keepListing();
