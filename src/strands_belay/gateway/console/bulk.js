// Stops or resumes every run that matches the list's filters, once a person has seen the count.

import { get, isRetryable, post, query, runPath, sleep } from "./api.js";
import { Button, Dialog, Problem, RunLink, html, useAction, useLoaded, useState } from "./view.js";
import { count, plain, time } from "./words.js";

const AT_ONCE = 4;
const NAMED = 10;

async function select(verb, filters, signal) {
  const { stoppable, resumable } = await get(`selection?${query({ ...filters, action: verb })}`, signal);
  return verb === "stop" ? stoppable : resumable;
}

/** Both requests are safe to repeat. */
async function send(verb, id, tries = 3) {
  try {
    await post(`${runPath(id)}/${verb}`);
  } catch (error) {
    if (!isRetryable(error) || !tries) throw error;
    await sleep(1000);
    await send(verb, id, tries - 1);
  }
}

/** The list shows it too, so that closing the dialog hides no failure. */
export const BulkReport = ({ report: { verb, total, done, failures } }) => html`
  <p role="status">${verb === "stop" ? "Stopped" : "Resumed"} ${done.toLocaleString()} of ${count(total, "run")}.</p>
  <ul>${failures.map(({ id, message }) => html`<li><${RunLink} id=${id} /> ${plain(message)}</li>`)}</ul>
`;

function inWords([name, value]) {
  if (name === "needs_attention") return `needs attention: ${value}`;
  if (name.startsWith("started_")) return `${name.replace("_", " ")} ${time(value)}`;
  return name === "search" ? `id or label holds ${value}` : `${name} is ${plain(value)}`;
}

export function Bulk({ verb, filters, onProgress, onClose }) {
  const { data: groups, error } = useLoaded((signal) => select(verb, filters, signal), []);
  const runs = groups?.flat();
  const [progress, setProgress] = useState(null);
  const action = useAction();
  const label = verb === "stop" ? "Stop" : "Resume";

  async function goThrough() {
    const left = groups.values();
    const outcome = { verb, total: runs.length, done: 0, failures: [] };
    const report = () => [setProgress, onProgress].forEach((tell) => tell({ ...outcome }));
    async function worker() {
      // A group is one conversation's turns. A turn that has been followed cannot be resumed.
      for (const ids of left) {
        let isBlocked = false;
        for (const id of ids) {
          try {
            if (isBlocked) throw new Error("The turn before it was not resumed.");
            await send(verb, id);
            outcome.done++;
          } catch ({ message }) {
            outcome.failures.push({ id, message });
            isBlocked = verb === "resume";
          }
          report();
        }
      }
    }
    report();
    await Promise.all(Array.from({ length: AT_ONCE }, worker));
  }

  const scope =
    verb === "stop"
      ? "open runs that match the filters, with a pipeline in place of its children"
      : "runs that match the filters, did not complete and have not been resumed, followed or replaced";
  return html`
    <${Dialog} title=${runs ? `${label} ${count(runs.length, "run")}?` : "Counting…"} onClose=${onClose}>
      <div class="stack">
        <p>These are the ${scope}.</p>
        <p><strong>${Object.keys(filters).length ? `Filters: ${Object.entries(filters).map(inWords).join("; ")}.` : "No filter is set, so this takes them all."}</strong></p>
        ${!progress && html`<ul>${runs?.slice(0, NAMED).map((id) => html`<li><code>${plain(id)}</code></li>`)}</ul>`}
        ${!progress && runs?.length > NAMED && html`<p>And ${(runs.length - NAMED).toLocaleString()} more.</p>`}
        ${
          progress &&
          html`
          <progress aria-label="Progress" max=${runs.length} value=${progress.done + progress.failures.length} />
          <${BulkReport} report=${progress} />
        `
        }
        <${Problem} error=${error} />
        <div class="row">
          <button onClick=${onClose}>${progress ? "Close" : "Cancel"}</button>
          ${runs?.length > 0 && !progress && html`<${Button} class="danger" action=${action} work=${goThrough}>${label} ${count(runs.length, "run")}<//>`}
        </div>
      </div>
    <//>
  `;
}
