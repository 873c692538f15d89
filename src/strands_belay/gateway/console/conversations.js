// The list of conversations.

import { query, rowsOf } from "./api.js";
import { usePlace } from "./scrolling.js";
import { Badge, Page, Problem, html, linkToConversation, newKey, replaceAddress, useKept, useLoaded, useSettled } from "./view.js";
import { age, plain, time } from "./words.js";

const PAGE = 100;

/** `waiting` holds the runs that have a question. */
export function Conversations({ search, waiting = [] }) {
  const [shown, setShown] = useKept("conversations-shown", PAGE);
  const wanted = useSettled(search.trim().toLowerCase());
  const matches = (it) =>
    [plain(it.name), it.owner, it.agent].some((text) => text?.toLowerCase().includes(wanted));
  const load = (signal, onSome) =>
    rowsOf("conversations", "conversations", {}, { count: shown, signal, onSome, matches });
  const { data, error, reload } = useLoaded(load, [wanted], 3000);
  usePlace(Boolean(data) && !data.isSearching);
  const rows = data?.rows.toSorted((a, b) => b.updated_at.localeCompare(a.updated_at));
  const asking = new Set(waiting.map((run) => run.conversation));
  const row = (it) => html`
    <li key=${it.name}>
      <span class="row"><strong><bdi>${it.agent}</bdi></strong><a class="id" href=${linkToConversation(it.name)}><bdi>${plain(it.name)}</bdi></a></span>
      <span class="row">
        ${it.owner && html`<bdi class="quiet">${it.owner}</bdi>`}
        ${asking.has(it.name) && html`<span class="badge unknown">needs an answer</span>`}
        <${Badge} status=${it.status} />
        <time class="quiet" title=${time(it.updated_at)}>${age(it.updated_at)}</time>
      </span>
    </li>
  `;
  const begin = () => (location.hash = `#/new?conversation=chat-${newKey().slice(0, 8)}`);
  return html`
    <${Page} title="Conversations" beside=${html`<button class="actions" onClick=${begin}>New conversation</button>`}>
      <label>Name, owner or agent
        <input type="search" value=${search} onInput=${({ target }) => replaceAddress(`#/conversations?${query({ search: target.value })}`)} />
      </label>
      <${Problem} error=${error} />
      <ul class="list">${rows?.map(row)}</ul>
      ${rows?.length === 0 && html`<p class="quiet">${data.isSearching ? "Searching…" : wanted ? "No conversation matches." : "There are none yet."}</p>`}
      ${data?.hasMore && !data.isSearching && html`<button onClick=${() => (setShown(shown * 2), reload())}>Show more</button>`}
    <//>
  `;
}
