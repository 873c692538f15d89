// One conversation, from its first turn.

import { conversationPath, get, post, query, request, rowsOf, runPath } from "./api.js";
import { Attachment, Blocks, Markdown } from "./content.js";
import { Questions } from "./questions.js";
import { useRecord } from "./record.js";
import { scrollToEnd, useFollowing } from "./scrolling.js";
import { AgentChoice, useAgents } from "./start.js";
import { Timeline } from "./timeline.js";
import {
  Badge,
  Button,
  Composer,
  Data,
  Details,
  Dialog,
  Page,
  Problem,
  html,
  linkToRun,
  useAction,
  useDraft,
  useEffect,
  useKept,
  useLayoutEffect,
  useLoaded,
  useState,
} from "./view.js";
import { count, hasEnded, plain } from "./words.js";

/** The newest turns are read again and again. The whole is read only when those do not fit it. */
function useTurns(name) {
  const path = `${conversationPath(name)}/turns`;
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
  const isLoaded = Boolean(newest.data) && (place >= 0 || older.length > 0);
  return { turns, isLoaded, error: newest.error ?? whole.error, reload: newest.reload };
}

export function Conversation({ name }) {
  const { turns: listed, isLoaded, error, reload } = useTurns(name);
  const { data: about } = useLoaded(
    (signal) => get(`ui/conversation?${query({ name })}`, signal),
    [name],
    10_000,
  );
  // A conversation lists a turn only once a worker has seen it. Until then this tab shows it.
  const [sent, keepSent] = useKept(`sent:${name}`, []);
  const unseen = sent.filter((it) => !listed.some((turn) => turn.run_id === it.run_id));
  useEffect(() => void (unseen.length < sent.length && keepSent(unseen)), [unseen.length, sent]);
  const turns = [...listed, ...unseen];
  const open = turns.filter((it) => !hasEnded(it.status));
  useLayoutEffect(() => void (isLoaded && scrollToEnd()), [isLoaded]);
  useFollowing(isLoaded);

  const [dialog, setDialog] = useState(null);
  const [chosen, choose] = useState("");
  const draft = useDraft(`conversation:${name}`);
  const stopping = useAction();
  const lastAgent = turns.findLast((it) => it.agent)?.agent;
  const agents = useAgents(isLoaded && !lastAgent).agents.filter((it) => it.kind === "agent");
  const agent = lastAgent ?? (chosen || agents[0]?.name);

  async function send(prompt, key, replaced) {
    const fields = { agent: replaced?.agent || agent, prompt, replace: replaced?.run_id };
    const { id } = await post("ui/turns", { ...fields, conversation: name }, key);
    const turn = { run_id: id, agent: fields.agent, prompt, status: "queued" };
    keepSent([...unseen.filter((it) => it.run_id !== id), turn]);
    reload();
    requestAnimationFrame(scrollToEnd);
  }
  async function stop() {
    // The last goes first, or it would begin as soon as the one before it had stopped.
    for (const turn of open.toReversed()) await post(`${runPath(turn.run_id)}/stop`);
    reload();
  }
  const onEnd = (id, result) => {
    if (unseen.some((it) => it.run_id === id))
      keepSent(unseen.map((it) => (it.run_id === id ? { ...it, status: result.status, error: result.error } : it)));
    reload();
  };
  const close = () => setDialog(null);
  const isOpen = about?.is_closed === false;
  const beside = html`
    ${about?.owner && html`<a href=${`#/runs?${query({ owner: about.owner })}`}><bdi>${about.owner}</bdi></a>`}
    ${about?.is_closed && html`<${Badge} status="closed" />`}
    <div class="row actions">
      <button onClick=${() => setDialog({})}>Delete…</button>
      <${Button} class="danger" action=${stopping} work=${stop} isOff=${!open.length}>Stop<//>
    </div>
  `;
  const actionsFor = (turn, number) =>
    unseen.includes(turn)
      ? hasEnded(turn.status) && html`<button onClick=${() => keepSent(unseen.filter((it) => it !== turn))}>Dismiss</button>`
      : isOpen && agent && turn.prompt && html`
          ${typeof turn.prompt === "string" && html`<button onClick=${() => setDialog({ turn, number, edits: true })}>Edit…</button>`}
          <button onClick=${() => setDialog({ turn, number })}>Regenerate…</button>
        `;
  return html`
    <${Page} title=${plain(name)} beside=${beside}>
      <${Problem} error=${stopping.error ?? error} />
      ${turns.map((turn, number) => html`<${Turn} key=${turn.run_id} turn=${turn} number=${number} actions=${actionsFor(turn, number)} onEnd=${onEnd} />`)}
      ${about?.is_closed && html`<p class="quiet">This conversation is closed, and takes no more turns.</p>`}
      ${isOpen && isLoaded && !lastAgent && html`<${AgentChoice} agents=${agents} value=${agent} onInput=${(event) => choose(event.target.value)} />`}
      ${isLoaded && (isOpen || draft.text) && html`<${Composer} key="composer" label="Message" verb="Send" draft=${draft} send=${send} refusal=${about?.is_closed && "It is closed, so this message was not sent."} />`}
      ${dialog?.turn && html`<${Replace} ...${dialog} dropped=${turns.length - dialog.number} send=${send} onClose=${close} />`}
      ${dialog && !dialog.turn && html`<${Delete} name=${name} turns=${turns.length} onClose=${close} />`}
    <//>
  `;
}

function Turn({ turn, number, actions, onEnd }) {
  // The cards of a turn that was open on this page stay when it ends.
  const [wasOpen] = useState(!hasEnded(turn.status));
  return html`
    <section class="turn">
      <div class="row">
        <h2>Turn ${number + 1}</h2>
        ${turn.status !== "completed" && html`<${Badge} status=${turn.status} />`}
        <div class="row actions">${turn.agent && html`<a href=${linkToRun(turn.run_id)}>Timeline</a>`}${actions}</div>
      </div>
      ${turn.prompt && html`<div class="said prompt"><${Blocks} blocks=${turn.prompt} /></div>`}
      ${wasOpen ? html`<${Followed} turn=${turn} onEnd=${onEnd} />` : html`<${Ended} turn=${turn} />`}
    </section>
  `;
}

function Followed({ turn, onEnd }) {
  const id = turn.run_id;
  const { record, connection } = useRecord(id);
  useEffect(() => void (record.result && onEnd(id, record.result)), [record.result]);
  return html`
    <p class="notice" role="status">${connection}</p>
    ${hasEnded(turn.status) ? html`<${Ended} turn=${turn} />` : html`<${Timeline} id=${id} record=${record} />`}
    <${Questions} runs=${record.status === "waiting" ? [{ id, asked: record.asked }] : []} />
  `;
}

/** All that the turn left in the agent's context, and then what only its result tells. */
function Ended({ turn: { run_id, prompt, messages = [], answer, output, error, files = [] } }) {
  const after = messages.slice(prompt && messages[0]?.role === "user" ? 1 : 0);
  const blocks = after.flatMap(({ role, content }) => content.map((it) => ({ ...it, role })));
  // Providers reuse the ids of calls, so a call's result is the first that follows it.
  const resultOf = (use, place) =>
    blocks.slice(place).find((it) => it.toolResult?.toolUseId === use.toolUseId)?.toolResult;
  const show = ({ role, text, toolUse }, place) => {
    if (toolUse) return html`<${Call} use=${toolUse} result=${resultOf(toolUse, place)} />`;
    if (!text?.trim()) return null;
    return role === "user"
      ? html`<div class="said"><${Blocks} blocks=${text} /></div>`
      : html`<div class="answer"><${Markdown} text=${text} /></div>`;
  };
  const isNew = answer && !blocks.some((it) => it.role === "assistant" && it.text);
  return html`
    ${blocks.map(show)}
    ${isNew && html`<div class="answer"><${Markdown} text=${answer} /></div>`}
    ${(output ?? null) !== null && html`<${Data} value=${output} />`}
    ${error && html`<${Data} value=${error} />`}
    ${files.map((file) => html`<${Attachment} key=${file.id} run=${run_id} file=${file} />`)}
  `;
}

function Call({ use, result }) {
  const summary = html`<code><bdi>${use.name}</bdi></code> <${Badge} status=${result?.status ?? "not_run"} />`;
  const content = () => html`
    <p class="label">Input</p><${Data} value=${use.input} />
    ${result && html`<p class="label">Output</p><${Blocks} blocks=${result.content} asData />`}
  `;
  return html`<${Details} class="call" summary=${summary} content=${content} open=${result?.status === "error"} />`;
}

function Replace({ turn, number, edits, dropped, send, onClose }) {
  const draft = useDraft(`replace:${turn.run_id}:${edits}`, edits ? turn.prompt : "");
  const action = useAction();
  const verb = edits ? "Edit" : "Regenerate";
  const replace = async () => {
    await send(edits ? draft.text : turn.prompt, draft.key, turn);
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
