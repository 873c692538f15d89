// The list of runs. Its filters are in the address, so a reload or a shared link keeps them.

import { query, rowsOf } from "./api.js";
import { Bulk } from "./bulk.js";
import {
  Badge,
  Page,
  Problem,
  RunLink,
  html,
  linkToConversation,
  useEffect,
  useLoaded,
  useState,
} from "./view.js";
import { ATTENTION, age, time } from "./words.js";

const PAGE = 50;
const TYPING_PAUSE = 250;
const STATUSES = [
  "queued",
  "running",
  "waiting",
  "stopping",
  "completed",
  "stopped",
  "timed_out",
  "failed",
];

/** The address holds times as UTC, and the fields show them in the reader's own zone. */
function asLocal(moment) {
  const date = new Date(moment);
  return isNaN(date)
    ? ""
    : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

export function Runs({ filters }) {
  const [count, setCount] = useState(PAGE);
  const [bulk, setBulk] = useState(null);
  const address = String(query(filters));
  const [asked, setAsked] = useState(filters);
  useEffect(() => {
    const timer = setTimeout(() => setAsked(filters), TYPING_PAUSE);
    return () => clearTimeout(timer);
  }, [address]);
  const load = (signal, onSome) => rowsOf("runs", "runs", asked, { count, signal, onSome });
  const { data, error, reload } = useLoaded(load, [asked], 2000);

  function set(name, value) {
    setCount(PAGE);
    history.replaceState(null, "", `#/runs?${query({ ...filters, [name]: value })}`);
    dispatchEvent(new HashChangeEvent("hashchange"));
  }
  const text = (name, label) => html`
    <label>${label}<input type="search" value=${filters[name] ?? ""} onInput=${(event) => set(name, event.target.value)} /></label>
  `;
  const moment = (name, label) => html`
    <label>${label}
      <input type="datetime-local" defaultValue=${asLocal(filters[name])}
        onChange=${({ target }) => set(name, target.value && new Date(target.value).toISOString())} />
    </label>
  `;
  const actions = html`
    <div class="row actions">
      <button onClick=${() => setBulk("stop")}>Stop all…</button>
      <button onClick=${() => setBulk("resume")}>Resume all…</button>
    </div>
  `;
  const note = data?.isSearching
    ? "Searching older runs…"
    : data && !data.rows.length && (address ? "No run matches." : "No runs yet.");
  return html`
    <${Page} title="Runs" beside=${actions}>
      <form class="row filters" role="search" onSubmit=${(event) => event.preventDefault()}>
        ${text("search", "Id")}
        <label>Status
          <select value=${filters.status ?? ""} onChange=${(event) => set("status", event.target.value)}>
            <option value="">Any</option>
            ${STATUSES.map((it) => html`<option value=${it}>${it.replace("_", " ")}</option>`)}
          </select>
        </label>
        ${text("agent", "Agent")}${text("conversation", "Conversation")}${text("owner", "Owner")}
        ${moment("started_after", "Started after")}${moment("started_before", "Started before")}
        <label class="check">
          <input type="checkbox" checked=${Boolean(filters.needs_attention)} onChange=${(event) => set("needs_attention", event.target.checked)} />
          Needs attention
        </label>
      </form>
      <${Problem} error=${error} />
      <ul class="list runs">${data?.rows.map((run) => html`<${Row} key=${run.id} run=${run} />`)}</ul>
      <p class="quiet" role="status">${note}</p>
      ${data?.hasMore && !data.isSearching && html`<button onClick=${() => (setCount(count * 2), reload())}>Show more</button>`}
      ${bulk && html`<${Bulk} verb=${bulk} filters=${filters} onClose=${() => (setBulk(null), reload())} />`}
    <//>
  `;
}

const Row = ({ run }) => html`
  <li>
    <span class="row"><strong><bdi>${run.agent}</bdi></strong><${RunLink} id=${run.id} /></span>
    <span class="row">
      ${run.conversation && html`<a href=${linkToConversation(run.conversation)}><bdi>${run.conversation}</bdi></a>`}
      ${run.owner && html`<bdi class="quiet">${run.owner}</bdi>`}
      ${ATTENTION[run.attention] && html`<span class="badge unknown">${ATTENTION[run.attention]}</span>`}
      <${Badge} status=${run.status} />
      <time class="quiet" title=${time(run.started_at)}>${age(run.started_at)}</time>
    </span>
  </li>
`;
