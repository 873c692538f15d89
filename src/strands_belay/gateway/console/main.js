// The address bar says what is shown, so a reload or a shared link gives the same page.

import { get } from "./api.js";
import { Conversation } from "./conversation.js";
import { Conversations } from "./conversations.js";
import { guardDoubleClicks } from "./pointer.js";
import { Inbox, waitingRuns } from "./questions.js";
import { Run } from "./run.js";
import { Runs } from "./runs.js";
import { noticeCaller } from "./session.js";
import { Caller, SignIn } from "./signing-in.js";
import { Start } from "./start.js";
import { render } from "./vendor/preact.js";
import { Problem, Surroundings, html, useEffect, useLoaded, useState } from "./view.js";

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

async function whoIsCalling(signal) {
  const me = await get("me", signal);
  noticeCaller(me);
  return me;
}

function Gate() {
  const { data, error, reload } = useLoaded(whoIsCalling, []);
  if (data) return html`<${Console} me=${data} />`;
  if (error?.status === 401) return html`<${SignIn} refusal=${error} onDone=${reload} />`;
  return html`<main><${Problem} error=${error} /></main>`;
}

function outage({ data, error }) {
  if (error?.code === "unavailable") return `The gateway cannot reach Temporal. ${error.message}`;
  if (error && !(error.status < 500)) return "The gateway is not answering. Runs are not affected, and this page will catch up.";
  if (data?.has_worker === false) return "No worker is taking work. What you send is kept, and waits for one.";
}

function Console({ me }) {
  const [{ section, name, filters }, setPlace] = useState(address);
  useEffect(() => addEventListener("hashchange", () => setPlace(address())), []);
  const { data: settings } = useLoaded((signal) => get("settings", signal), []);
  const health = useLoaded(
    (signal) => whoIsCalling(signal).then(() => get("ui/health", signal)),
    [],
    3000,
  );
  const waiting = useLoaded(
    (signal) => waitingRuns({}, { count: MOST_WAITING, signal }),
    [],
    section === "inbox" ? 2000 : 10_000,
  );
  const pages = {
    inbox: () => html`<${Inbox} waiting=${waiting} />`,
    new: () => html`<${Start} key=${filters.conversation} conversation=${filters.conversation} />`,
    conversations: () =>
      name
        ? html`<${Conversation} key=${name} name=${name} />`
        : html`<${Conversations} search=${filters.search ?? ""} waiting=${waiting.data?.rows} />`,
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
        ${link("inbox", "Inbox", html`<span class="count">${count > 0 && html` <span class="badge waiting">${count}${waiting.data.hasMore && "+"}</span>`}</span>`)}
        ${link("runs", "Runs")}${link("conversations", "Conversations")}${link("new", "New run")}
      </nav>
      <${Caller} me=${me} />
    </header>
    <${Surroundings.Provider} value=${{ me, hasWorker: health.data?.has_worker ?? true }}>
      <main>${(Object.hasOwn(pages, section) ? pages[section] : pages.runs)()}</main>
    <//>
    <footer>
      <span>${settings && `Task queue ${settings.task_queue}`}</span>
      <a href="openapi.json" target="_blank">OpenAPI</a>
    </footer>
    <p class="outage" role="status">${outage(health)}</p>
  `;
}

guardDoubleClicks();
render(html`<${Gate} />`, document.getElementById("console"));
