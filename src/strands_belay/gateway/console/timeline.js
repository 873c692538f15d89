// A run's model calls, tool calls, questions and sub-agents, in order and on one time axis.

import { get, runPath } from "./api.js";
import { Attachment, Blocks, Fetched, Markdown, ModelInput } from "./content.js";
import { useRecord } from "./record.js";
import { Badge, Data, Details, RunLink, Unchanged, html, useLoaded, useRef, useState } from "./view.js";
import { by, duration, hasEnded, outcome, questionTitle, usage } from "./words.js";

const SHOWN = 100;

/**
 * `onFork` is given if the run can be forked. `waiting` holds the ids of child runs that have a
 * question. With `upToStep`, what followed that step is left out.
 */
export function Timeline({ id, record, onFork, waiting = [], upToStep = null, isPipeline = false }) {
  const isOver = Boolean(record.result);
  const readAt = useRef(-1);
  async function loadTries(signal) {
    // This reads the whole history, so a run that waits is not read again and again.
    const { length } = record.events;
    if (!length || (readAt.current === length && record.status === "waiting")) return;
    record.addTries((await get(`${runPath(id)}/timeline`, signal)).spans);
    readAt.current = length;
  }
  useLoaded(loadTries, [id, isOver], isOver ? 0 : 5000);
  const length = Math.max(1, record.now - record.start);
  // What the rows have in common is part of each row's version.
  const shared = JSON.stringify([Boolean(onFork), waiting, record.asked, isPipeline]);
  const run = { id, record, onFork, waiting, upToStep, shared, isOnItsOwn: isOver || !isPipeline };
  return html`
    <div class="timeline" style=${{ "--length": length || 1 }}>
      ${record.root.items.length > 0 && html`<div class="axis" aria-hidden="true"><span>0</span><span>${duration(length)}</span></div>`}
      <${Items} agent=${record.root} run=${run} />
    </div>
  `;
}

/** The timeline of a run that the page has not loaded yet. */
export function OtherRun({ id, upToStep }) {
  const { record, connection } = useRecord(id);
  return html`
    <p class="notice" role="status">${connection}</p>
    <${Timeline} id=${id} record=${record} upToStep=${upToStep} />
    ${upToStep == null && record.result?.error && html`<p class="label">${record.result.error_type}</p><${Data} value=${record.result.error} />`}
  `;
}

function Items({ agent, run }) {
  const [shown, setShown] = useState(SHOWN);
  const isKept = (item) => (item.step ?? item.afterStep + (item.kind === "reply")) <= run.upToStep;
  const items = run.upToStep === null ? agent.items : agent.items.filter(isKept);
  const hidden = items.length - shown;
  return html`
    ${hidden > 0 && html`<button onClick=${() => setShown(shown * 3)}>Show earlier (${hidden.toLocaleString()})</button>`}
    ${items
      .slice(-shown)
      .map(
        (item) =>
          html`<${Unchanged} key=${item.number} version=${`${item.version} ${run.shared}`} draw=${() => ROWS[item.kind](item, run)} />`,
      )}
  `;
}

function head(item, run, ...content) {
  const style = {
    "--start": item.start - run.record.start,
    "--end": item.end ? Math.min(item.end, run.record.now) - run.record.start : "var(--length)",
  };
  return html`
    <span class="head">
      <span class="what">${content}</span>
      <span class="took">${item.end > item.start && duration(item.end - item.start)}</span>
      <span class="bar" style=${style}></span>
    </span>
  `;
}

const ROWS = {
  reply(item, run) {
    const title = html`<strong>${item.step ? `Step ${item.step}` : "Model"}</strong>`;
    const cost = item.usage && html`<span class="quiet">${usage(item.usage)}</span>`;
    const input = () => html`<${ModelInput} path=${`${runPath(run.id)}/steps/${item.step}`} />`;
    const content = () =>
      item.step
        ? html`
            <${Details} summary="What the model was told" content=${input} />
            ${run.onFork && html`<button onClick=${() => run.onFork(item.step)}>Fork after this step…</button>`}
          `
        : html`<p class="quiet">This reply ${item.end ? "was cut short" : "is not recorded yet"}.</p>`;
    return html`
      <div class="item reply">
        <${Details} summary=${head(item, run, title, cost)} content=${content} />
        ${item.reasoning && html`<${Details} class="body" summary="Reasoning" content=${() => html`<${Markdown} text=${item.reasoning} />`} />`}
        ${item.text && html`<div class="body"><${Markdown} text=${item.text} /></div>`}
      </div>
    `;
  },

  call(item, run) {
    const isRunning = item.status === "running";
    const summary = head(
      item,
      run,
      html`<code><bdi>${item.name}</bdi></code><${Badge} status=${item.status} />`,
      isRunning && item.message && html`<span class="report quiet">${item.message}</span>`,
      isRunning &&
        item.total &&
        html`<progress aria-label="Progress" value=${item.done} max=${item.total} />`,
    );
    const whole = () =>
      html`<${Fetched} path=${`${runPath(run.id)}/calls/${item.key}`} blocksIn=${(it) => it.result.content} />`;
    const content = () => html`
      ${item.input !== undefined && html`<p class="label">Input</p><${Data} value=${item.input} />`}
      ${item.output && html`<p class="label">Output</p><${Blocks} blocks=${item.output} asData />`}
      ${item.clipped && html`<${Details} summary="The whole output" content=${whole} />`}
    `;
    return html`<${Details} class="item tool ${item.status}" summary=${summary} content=${content} open=${["error", "unknown"].includes(item.status)} />`;
  },

  question(item, run) {
    const { question } = item;
    const summary = head(
      item,
      run,
      html`<span>${questionTitle(question, item.tool)}</span><strong>${outcome(item)}</strong>`,
    );
    return html`<${Details} class="item asked" summary=${summary} content=${() => html`<${Data} value=${question.reason ?? "It gave no reason."} />`} />`;
  },

  agent: (item, run) => html`<${Child} item=${item} run=${run} />`,

  try(item, run) {
    const { kind, name, status, error } = item.span;
    const what = html`<span>A try of <bdi>${kind === "model" ? "the model" : name}</bdi></span><${Badge} status=${status} />`;
    return html`<div class="item mark try ${status}">${head(item, run, what, error && html`<span dir="auto">${error}</span>`)}</div>`;
  },

  mark: (item, run) =>
    html`<div class="item mark ${item.type}">${head(item, run, item.text)}</div>`,

  steer: (item) =>
    html`<div class="item said"><p class="label">Steer${by(item.by)}</p><${Blocks} blocks=${item.text} /></div>`,

  file: (item, run) =>
    html`<div class="item body"><${Attachment} run=${run.id} file=${item.file} /></div>`,
};

/** A sub-agent, or a run that this one started. */
function Child({ item, run }) {
  const id = item.child?.id;
  // No event tells the parent how a background run ends, or why any child failed.
  const isUnknown = id && (item.status === "failed" || (run.isOnItsOwn && !hasEnded(item.status)));
  const [hasSettled, settle] = useState(false);
  async function load(signal) {
    const state = isUnknown && (await get(runPath(id), signal));
    settle(hasEnded(state?.status));
    return state;
  }
  const { data: own } = useLoaded(load, [isUnknown], isUnknown && !hasSettled ? 3000 : 0);
  const asks = id ? run.waiting.includes(id) : run.record.asks(item.source);
  const told = item.status === "waiting" ? "running" : item.status;
  const status = own?.status ?? (asks ? "waiting" : told);
  const end = item.end ?? (hasEnded(own?.status) ? Date.parse(own.updated_at) : null);
  const name = item.child?.agent ?? item.source.split("/").at(-1);
  const summary = head(
    { ...item, end },
    run,
    html`<strong><bdi>${name}</bdi></strong><${Badge} status=${status} />`,
    status === "failed" && own?.error && html`<span class="alert" dir="auto">${own.error.slice(0, 200)}</span>`,
  );
  const content = () =>
    id
      ? html`<p>The run <${RunLink} id=${id} /></p><${OtherRun} id=${id} />`
      : html`<${Items} agent=${item} run=${run} />`;
  return html`<${Details} class="item child" summary=${summary} content=${content} open=${!id} />`;
}
