// A run's model calls, tool calls, questions and sub-agents, in order and on one time axis.

import { runPath } from "./api.js";
import { Attachment, Blocks, Fetched, Markdown } from "./content.js";
import { useRecord } from "./record.js";
import { Badge, Data, Details, RunLink, Unchanged, html, useState } from "./view.js";
import { duration, questionTitle, usage } from "./words.js";

const SHOWN = 100;

/**
 * `onFork` is given if the run can be forked. `waiting` holds the ids of child runs that have a
 * question. With `upToStep`, what followed that step is left out.
 */
export function Timeline({ id, record, onFork, waiting = [], upToStep = null }) {
  const length = Math.max(1, record.now - record.start);
  // What the rows have in common is part of each row's version.
  const shared = JSON.stringify([Boolean(onFork), waiting, record.asked]);
  const run = { id, record, onFork, waiting, upToStep, shared };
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
    "--end": item.end ? item.end - run.record.start : "var(--length)",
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
    const input = () =>
      html`<${Fetched} path=${`${runPath(run.id)}/steps/${item.step}`} blocksIn=${(it) => it.messages} />`;
    const content = () =>
      item.step
        ? html`
            <${Details} summary="The messages that the model was sent" content=${input} />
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
    const { question, answer } = item;
    const given = typeof answer === "string" ? answer : JSON.stringify(answer);
    const outcome =
      answer !== undefined
        ? `Answered: ${given.slice(0, 200)}`
        : item.end
          ? "Not answered"
          : "Waiting for an answer";
    const summary = head(
      item,
      run,
      html`<span>${questionTitle(question, item.tool)}</span><strong>${outcome}</strong>`,
    );
    return html`<${Details} class="item asked" summary=${summary} content=${() => html`<${Data} value=${question.reason ?? "It gave no reason."} />`} />`;
  },

  agent(item, run) {
    const id = item.child?.id;
    const asks = id ? run.waiting.includes(id) : run.record.asks(item.source);
    const status = asks ? "waiting" : item.status === "waiting" ? "running" : item.status;
    const name = item.child?.agent ?? item.source.split("/").at(-1);
    const summary = head(
      item,
      run,
      html`<strong><bdi>${name}</bdi></strong><${Badge} status=${status} />`,
    );
    const content = () =>
      id
        ? html`<p>The run <${RunLink} id=${id} /></p><${OtherRun} id=${id} />`
        : html`<${Items} agent=${item} run=${run} />`;
    // Each child run that is open takes one of the browser's few connections.
    return html`<${Details} class="item child" summary=${summary} content=${content} open=${!id} />`;
  },

  mark: (item, run) =>
    html`<div class="item mark ${item.type}">${head(item, run, item.text)}</div>`,

  steer: (item) =>
    html`<div class="item said"><p class="label">Steer</p><${Blocks} blocks=${item.text} /></div>`,

  file: (item, run) =>
    html`<div class="item body"><${Attachment} run=${run.id} file=${item.file} /></div>`,
};
