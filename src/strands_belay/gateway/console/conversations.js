// The list of conversations, and one conversation from its first turn.

import { conversationPath, post, request, rowsOf, runPath } from "./api.js";
import { Attachment, Blocks, Markdown } from "./content.js";
import { Questions } from "./questions.js";
import { useRecord } from "./record.js";
import { hasEnded } from "./run.js";
import { Timeline } from "./timeline.js";
import {
  Badge,
  Button,
  Composer,
  Data,
  Dialog,
  Page,
  Problem,
  html,
  linkToConversation,
  linkToRun,
  useAction,
  useDraft,
  useEffect,
  useLoaded,
  useState,
} from "./view.js";
import { age, count, time } from "./words.js";

const PAGE = 100;

export function Conversations() {
  const [shown, setShown] = useState(PAGE);
  const load = (signal, onSome) =>
    rowsOf("conversations", "conversations", {}, { count: shown, signal, onSome });
  const { data, error, reload } = useLoaded(load, [], 3000);
  const rows = data?.rows.toSorted((a, b) => b.updated_at.localeCompare(a.updated_at));
  const row = (it) => html`
    <li key=${it.name}>
      <span class="row"><strong><bdi>${it.agent}</bdi></strong><a class="id" href=${linkToConversation(it.name)}><bdi>${it.name}</bdi></a></span>
      <span class="row">
        ${it.owner && html`<bdi class="quiet">${it.owner}</bdi>`}
        <${Badge} status=${it.status} />
        <time class="quiet" title=${time(it.updated_at)}>${age(it.updated_at)}</time>
      </span>
    </li>
  `;
  return html`
    <${Page} title="Conversations">
      <${Problem} error=${error} />
      <ul class="list">${rows?.map(row)}</ul>
      ${rows?.length === 0 && html`<p class="quiet">There are none yet. To begin one, name it when you start a run.</p>`}
      ${data?.hasMore && html`<button onClick=${() => (setShown(shown * 2), reload())}>Show more</button>`}
    <//>
  `;
}

export function Conversation({ name }) {
  const path = `${conversationPath(name)}/turns`;
  // The newest turns are read again and again. The whole is read only when those do not fit it.
  const newest = useLoaded(
    (signal) => rowsOf(path, "turns", {}, { count: 5, signal }),
    [name],
    2000,
  );
  const [older, setOlder] = useState([]);
  const recent = newest.data?.rows.toReversed() ?? [];
  const place = newest.data?.hasMore ? older.findIndex((it) => it.run_id === recent[0].run_id) : 0;
  const lacksTurns = place < 0 && recent[0].run_id;
  const whole = useLoaded(
    async (signal) =>
      lacksTurns && setOlder((await rowsOf(path, "turns", {}, { signal })).rows.toReversed()),
    [lacksTurns],
  );
  const turns = place < 0 ? older : [...older.slice(0, place), ...recent];
  useEffect(() => void (place >= 0 && setOlder(turns)), [newest.data]);

  const [dialog, setDialog] = useState(null);
  const draft = useDraft(`conversation:${name}`);
  const agent = turns.findLast((it) => it.agent)?.agent;
  async function send(prompt, key, replace) {
    await post("runs", { agent, prompt, conversation: name, replace }, key);
    newest.reload();
  }
  const close = () => setDialog(null);
  const actions = html`<div class="row actions"><button class="danger" onClick=${() => setDialog({})}>Delete…</button></div>`;
  const open = turns.find((it) => !hasEnded(it.status));
  return html`
    <${Page} title=${name} beside=${actions}>
      <${Problem} error=${newest.error ?? whole.error} />
      ${turns.map(
        (turn, number) => html`
        <section class="turn" key=${turn.run_id}>
          <div class="row">
            <h2>Turn ${number + 1}</h2>
            ${turn.status !== "completed" && html`<${Badge} status=${turn.status} />`}
            <div class="row actions">
              ${turn.agent && html`<a href=${linkToRun(turn.run_id)}>Timeline</a>`}
              ${agent && typeof turn.prompt === "string" && html`<button onClick=${() => setDialog({ turn, number, edits: true })}>Edit…</button>`}
              ${agent && turn.prompt && html`<button onClick=${() => setDialog({ turn, number })}>Regenerate…</button>`}
            </div>
          </div>
          ${turn.prompt && html`<div class="said prompt"><${Blocks} blocks=${turn.prompt} /></div>`}
          ${turn === open ? html`<${OpenTurn} id=${turn.run_id} onEnd=${newest.reload} />` : html`<${Answer} turn=${turn} />`}
        </section>
      `,
      )}
      ${agent && html`<${Composer} key="composer" label="Message" verb="Send" draft=${draft} send=${send} />`}
      ${dialog?.turn && html`<${Replace} ...${dialog} dropped=${turns.length - dialog.number} send=${send} onClose=${close} />`}
      ${dialog && !dialog.turn && html`<${Delete} name=${name} turns=${turns.length} onClose=${close} />`}
    <//>
  `;
}

const Answer = ({ turn }) => html`
  ${turn.tool_calls.length > 0 && html`<p class="quiet">It called ${[...new Set(turn.tool_calls.map((it) => it.name))].join(", ")}.</p>`}
  ${turn.answer && html`<div class="answer"><${Markdown} text=${turn.answer} /></div>`}
  ${turn.output !== null && html`<${Data} value=${turn.output} />`}
  ${turn.error && html`<${Data} value=${turn.error} />`}
  ${turn.files.map((file) => html`<${Attachment} key=${file.id} run=${turn.run_id} file=${file} />`)}
`;

function OpenTurn({ id, onEnd }) {
  const { record, connection } = useRecord(id);
  const action = useAction();
  useEffect(() => void (record.result && onEnd()), [record.result]);
  return html`
    <p class="notice" role="status">${connection}</p>
    <${Timeline} id=${id} record=${record} />
    ${record.status === "waiting" && html`<${Questions} run=${{ id }} version=${record.asked} />`}
    ${!record.result && html`<p><${Button} class="danger" action=${action} work=${() => post(`${runPath(id)}/stop`)}>Stop<//></p>`}
    <${Problem} error=${action.error} />
  `;
}

function Replace({ turn, number, edits, dropped, send, onClose }) {
  const draft = useDraft(`replace:${turn.run_id}:${edits}`, edits ? turn.prompt : "");
  const action = useAction();
  const verb = edits ? "Edit" : "Regenerate";
  const replace = async () => {
    await send(edits ? draft.text : turn.prompt, draft.key, turn.run_id);
    onClose();
  };
  return html`
    <${Dialog} title=${`${verb} turn ${number + 1}`} onClose=${onClose}>
      <div class="stack">
        ${edits && html`<label>New message<textarea rows="4" dir="auto" value=${draft.text} onInput=${(event) => draft.write(event.target.value)} /></label>`}
        <p>This replaces ${count(dropped, "turn")}. Tool calls that were made are not undone, and may be made again.</p>
        <${Problem} error=${action.error} />
        <div class="row"><button onClick=${onClose}>Cancel</button><${Button} class="primary" action=${action} work=${replace}>${verb}<//></div>
      </div>
    <//>
  `;
}

function Delete({ name, turns, onClose }) {
  const action = useAction();
  async function remove() {
    await request(`${conversationPath(name)}?wait=false`, { method: "DELETE" }).catch((error) => {
      // An earlier try has removed it, and its reply was lost.
      if (error.status !== 404) throw error;
    });
    location.hash = "#/conversations";
  }
  return html`
    <${Dialog} title="Delete this conversation?" onClose=${onClose}>
      <div class="stack">
        <p>This stops it, and removes its ${count(turns, "turn")} and all their runs. It cannot be undone.</p>
        <${Problem} error=${action.error} />
        <div class="row"><button onClick=${onClose}>Cancel</button><${Button} class="danger" action=${action} work=${remove}>Delete<//></div>
      </div>
    <//>
  `;
}
