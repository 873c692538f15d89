// The list of runs. Its filters are in the address, so a reload or a shared link keeps them.

import { get, query, rowsOf, runPath } from "./api.js";
import { Bulk, BulkReport } from "./bulk.js";
import { usePlace } from "./scrolling.js";
import { Spending } from "./spending.js";
import { useAgents } from "./start.js";
import {
  Badge,
  Labels,
  Page,
  Problem,
  RunLink,
  html,
  linkToConversation,
  linkToRun,
  replaceAddress,
  useKept,
  useLayoutEffect,
  useLoaded,
  useRef,
  useSettled,
  useState,
  useSurroundings,
} from "./view.js";
import { ATTENTION, age, dollars, plain, time } from "./words.js";

const PAGE = 50;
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

/** A date that is half typed has no value. The field then says so, since it filters nothing. */
function Moment({ label, value, onChange }) {
  const field = useRef();
  const [isPartial, setPartial] = useState(false);
  useLayoutEffect(() => {
    // The address can change by itself, as with Back. What is being typed is left alone.
    if (document.activeElement === field.current) return;
    field.current.value = asLocal(value);
    setPartial(false);
  }, [value]);
  function read({ target }) {
    const date = new Date(target.value);
    setPartial(!target.validity.valid);
    if (target.value !== asLocal(value)) onChange(target.validity.valid && target.value && date.toISOString());
  }
  return html`
    <label>${label}
      <input type="datetime-local" min="1971-01-02T00:00" max="2199-12-30T00:00" ref=${field} onInput=${read} onKeyUp=${read} onBlur=${read} />
      ${isPartial && html`<span class="alert" role="alert">Incomplete, so not applied</span>`}
    </label>
  `;
}

export function Runs({ filters: typed }) {
  const filters = Object.fromEntries(
    Object.entries(typed)
      .map(([name, value]) => [name, value.trim()])
      .filter(([, value]) => value),
  );
  const { me } = useSurroundings();
  const [count, setCount] = useKept("runs-shown", PAGE);
  const [bulk, setBulk] = useState(null);
  const [report, keepReport] = useKept("bulk", null);
  const [showsAll, showAll] = useState(Object.keys(filters).some((it) => it !== "search"));
  const form = useRef();
  const asked = useSettled(filters);
  const load = (signal, onSome) => rowsOf("runs", "runs", asked, { count, signal, onSome });
  const { data, error, reload } = useLoaded(load, [asked], 2000);
  usePlace(Boolean(data) && !data.isSearching);
  const { agents } = useAgents();
  const seen = useRef({ agent: new Set(), owner: new Set(), version: new Set() }).current;
  for (const run of [...(data?.rows ?? []), ...agents.map(({ name }) => ({ agent: name }))]) {
    for (const name in seen) run[name] && seen[name].add(run[name]);
  }

  function set(name, value) {
    setCount(PAGE);
    replaceAddress(`#/runs?${query({ ...typed, [name]: value })}`);
  }
  const text = (name, label, placeholder) => html`
    <label>${label}<input type="search" list=${seen[name] && `${name}s`} placeholder=${placeholder} value=${typed[name] ?? ""} onInput=${(event) => set(name, event.target.value)} /></label>
    ${seen[name] && html`<datalist id=${`${name}s`}>${[...seen[name]].sort().map((it) => html`<option value=${it} />`)}</datalist>`}
  `;
  const moment = (name, label) =>
    html`<${Moment} label=${label} value=${filters[name]} onChange=${(value) => set(name, value)} />`;
  function ask(verb) {
    if (form.current.checkValidity()) return setBulk(verb);
    showAll(true);
    requestAnimationFrame(() => form.current.reportValidity());
  }
  const actions = html`
    <div class="row actions">
      <button onClick=${() => ask("stop")}>Stop all…</button>
      <button onClick=${() => ask("resume")}>Resume all…</button>
    </div>
  `;
  const note = data?.isSearching
    ? "Searching older runs…"
    : data && !data.rows.length && (Object.keys(filters).length ? "No run matches." : "No runs yet.");
  const spender = me.owner ?? (seen.owner.has(asked.owner) && asked.owner);
  return html`
    <${Page} title="Runs" beside=${actions}>
      <form class="row filters" role="search" ref=${form} onSubmit=${(event) => event.preventDefault()}>
        ${text("search", "Id")}
        <button type="button" class="on-a-phone" aria-expanded=${showsAll} onClick=${() => showAll(!showsAll)}>Filters</button>
        <div class="more ${showsAll ? "" : "folded"}">
          <label>Status
            <select value=${filters.status ?? ""} onChange=${(event) => set("status", event.target.value)}>
              <option value="">Any</option>
              ${STATUSES.map((it) => html`<option value=${it}>${it.replace("_", " ")}</option>`)}
            </select>
          </label>
          ${text("agent", "Agent")}${text("conversation", "Conversation")}${me.operator && text("owner", "Owner")}
          ${text("label", "Label", "name=value")}${text("version", "Version")}
          ${moment("started_after", "Started after")}${moment("started_before", "Started before")}
          <label class="check">
            <input type="checkbox" checked=${Boolean(filters.needs_attention)} onChange=${(event) => set("needs_attention", event.target.checked)} />
            Needs attention
          </label>
        </div>
      </form>
      ${spender && html`<${Spending} owner=${me.operator ? spender : null} />`}
      ${!bulk && report && html`<section class="card report"><${BulkReport} report=${report} /><div class="row"><button onClick=${() => keepReport(null)}>Dismiss</button></div></section>`}
      <${Problem} error=${error} />
      <ul class="list runs">${data?.rows.map((run) => html`<${Row} key=${run.id} run=${run} />`)}</ul>
      <p class="quiet" role="status">${note}</p>
      ${data?.hasMore && !data.isSearching && html`<button onClick=${() => (setCount(count * 2), reload())}>Show more</button>`}
      ${bulk && html`<${Bulk} verb=${bulk} filters=${filters} onProgress=${keepReport} onClose=${() => (setBulk(null), reload())} />`}
    <//>
  `;
}

function Row({ run }) {
  // Only a worker updates a row, so with none the run itself is asked, in case it has been stopped.
  const isStale = !useSurroundings().hasWorker && ["running", "waiting"].includes(run.status);
  const load = (signal) => isStale && get(runPath(run.id), signal);
  const status = useLoaded(load, [isStale], isStale ? 10_000 : 0).data?.status ?? run.status;
  const attention = status === run.status && ATTENTION[run.attention];
  return html`
    <li>
      <span class="row"><strong><bdi>${run.agent}</bdi></strong><${RunLink} id=${run.id} /><${Labels} labels=${run.labels} /></span>
      <span class="row">
        ${run.conversation && html`<a href=${linkToConversation(run.conversation)}><bdi>${plain(run.conversation)}</bdi></a>`}
        ${run.owner && html`<bdi class="quiet">${run.owner}</bdi>`}
        ${run.version && html`<bdi class="quiet" title="Version">${run.version}</bdi>`}
        ${run.cost > 0 && html`<span>${dollars(run.cost)}</span>`}
        ${run.resumes && html`<span class="quiet">${run.fork ? "a fork" : "a resume"}</span>`}
        ${run.resumed_as && html`<a href=${linkToRun(run.resumed_as)}>resumed</a>`}
        ${attention && html`<span class="badge unknown">${attention}</span>`}
        <${Badge} status=${status} />
        <time class="quiet" title=${time(run.started_at)}>${age(run.started_at)}</time>
      </span>
    </li>
  `;
}
