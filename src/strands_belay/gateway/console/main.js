// The address bar says what is shown, so a reload or a shared link gives the same page.

import { get } from "./api.js";
import { Conversation, Conversations } from "./conversations.js";
import { Inbox, waitingRuns } from "./questions.js";
import { Run } from "./run.js";
import { Runs } from "./runs.js";
import { Start } from "./start.js";
import { render } from "./vendor/preact.js";
import { html, useEffect, useLoaded, useState } from "./view.js";

const MOST_WAITING = 200;

function address() {
  const [, section, name = "", filters] = location.hash.match(
    /^#\/(\w+)(?:\/([^?]*))?(?:\?(.*))?/,
  ) ?? [, "runs"];
  const place = { section, filters: Object.fromEntries(new URLSearchParams(filters)) };
  try {
    return { ...place, name: decodeURIComponent(name) };
  } catch {
    return { ...place, name };
  }
}

function Console() {
  const [{ section, name, filters }, setPlace] = useState(address);
  useEffect(() => addEventListener("hashchange", () => setPlace(address())), []);
  const { data: settings } = useLoaded((signal) => get("settings", signal), []);
  const waiting = useLoaded(
    (signal) => waitingRuns({}, { count: MOST_WAITING, signal }),
    [],
    section === "inbox" ? 2000 : 10_000,
  );
  const pages = {
    inbox: () => html`<${Inbox} waiting=${waiting} />`,
    new: () => html`<${Start} />`,
    conversations: () =>
      name ? html`<${Conversation} key=${name} name=${name} />` : html`<${Conversations} />`,
    runs: () =>
      name
        ? html`<${Run} key=${name} id=${name} settings=${settings} />`
        : html`<${Runs} filters=${filters} />`,
  };
  const count = waiting.data?.rows.length;
  const link = (to, ...label) =>
    html`<a href=${`#/${to}`} aria-current=${section === to ? "page" : undefined}>${label}</a>`;
  return html`
    <header>
      <span class="brand"><img src="console/icon.svg" alt="" width="24" height="24" />Belay</span>
      <nav aria-label="Console">
        ${link("inbox", "Inbox", count > 0 && html` <span class="badge waiting">${count}${waiting.data.hasMore && "+"}</span>`)}
        ${link("runs", "Runs")}${link("conversations", "Conversations")}${link("new", "New run")}
      </nav>
    </header>
    <main>${(Object.hasOwn(pages, section) ? pages[section] : pages.runs)()}</main>
    <footer>
      <span>${settings && `Task queue ${settings.task_queue}`}</span>
      <a href="openapi.json" target="_blank">OpenAPI</a>
    </footer>
  `;
}

render(html`<${Console} />`, document.getElementById("console"));
