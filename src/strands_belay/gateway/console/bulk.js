// Stops or resumes every run that matches the list's filters, once a person has seen the count.

import { get, isRetryable, post, query, runPath, sleep } from "./api.js";
import { Button, Dialog, Problem, RunLink, html, useAction, useLoaded, useState } from "./view.js";
import { count } from "./words.js";

const AT_ONCE = 4;
const NAMED = 10;

async function select(verb, filters, signal) {
  const { stoppable, resumable } = await get(`selection?${query({ ...filters, action: verb })}`, signal);
  return verb === "stop" ? stoppable : resumable;
}

/** Both requests are safe to repeat. */
async function send(verb, id, tries = 3) {
  try {
    await post(
      `${runPath(id)}/${verb}`,
      verb === "stop" ? { reason: "It was stopped from the console." } : {},
    );
  } catch (error) {
    if (!isRetryable(error) || !tries) throw error;
    await sleep(1000);
    await send(verb, id, tries - 1);
  }
}

export function Bulk({ verb, filters, onClose }) {
  const { data: groups, error } = useLoaded((signal) => select(verb, filters, signal), []);
  const runs = groups?.flat();
  const [progress, setProgress] = useState(null);
  const action = useAction();
  const label = verb === "stop" ? "Stop" : "Resume";

  async function goThrough() {
    const left = groups.values();
    const outcome = { done: 0, failures: [] };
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
          setProgress({ ...outcome });
        }
      }
    }
    setProgress({ ...outcome });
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
        ${!progress && html`<ul>${runs?.slice(0, NAMED).map((id) => html`<li><code>${id}</code></li>`)}</ul>`}
        ${!progress && runs?.length > NAMED && html`<p>And ${(runs.length - NAMED).toLocaleString()} more.</p>`}
        ${
          progress &&
          html`
          <progress aria-label="Progress" max=${runs.length} value=${progress.done + progress.failures.length} />
          <p role="status">Done for ${progress.done.toLocaleString()} of ${count(runs.length, "run")}.</p>
          <ul>${progress.failures.map(({ id, message }) => html`<li><${RunLink} id=${id} /> ${message}</li>`)}</ul>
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
