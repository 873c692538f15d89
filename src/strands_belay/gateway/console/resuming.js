// Resumes and forks. A run is resumed once; to go on from it again is a fork, and is called that.

import { get, post, runPath } from "./api.js";
import { LimitFields, limitsIn } from "./limits.js";
import { Dialog, Problem, html, linkToRun, newKey, useAction, useState } from "./view.js";

/** The ids of the run's one resume, if it has had it, and of its forks. */
export async function laterRuns(id, signal) {
  const [origin, { forks }] = await Promise.all(
    ["origin", "forks"].map((part) => get(`${runPath(id)}/${part}`, signal)),
  );
  return { resume: origin.resumed_as, forks };
}

export async function resume(id, fields, key) {
  location.hash = linkToRun((await post(`${runPath(id)}/resume`, fields, key)).id);
}

/** With a `step` it forks. With none it resumes, under limits that can be raised. */
export function ResumeDialog({ state, origin, step, onClose }) {
  const [key] = useState(newKey);
  const action = useAction();
  const isFork = step !== undefined;
  const needsPrompt = isFork && step === state.steps && state.status === "completed";
  function submit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    const limits = limitsIn(values, origin.limits);
    const prompt = values.prompt?.trim() || undefined;
    action.act(() =>
      resume(state.id, isFork ? { from_step: step, prompt, limits } : { limits }, key),
    );
  }
  return html`
    <${Dialog} title=${isFork ? `Fork after step ${step}` : "Resume with a new budget"} onClose=${onClose}>
      <form class="stack" onSubmit=${submit}>
        <p>
          ${
            isFork
              ? "This starts a separate run. It keeps the steps so far, and any tool call after them may be made again."
              : "The new run carries on from here. Its budget counts from zero."
          }
        </p>
        ${isFork && html`<label>Message${needsPrompt ? "" : " (optional)"}<textarea name="prompt" dir="auto" required=${needsPrompt} /></label>`}
        <div class="row"><${LimitFields} field=${(name) => ({ placeholder: "As before", defaultValue: origin.limits?.[name] ?? "" })} /></div>
        <${Problem} error=${action.error} />
        <div class="row">
          <button class="primary" aria-disabled=${action.isBusy}>${isFork ? "Fork" : "Resume"}</button>
          <button type="button" onClick=${onClose}>Cancel</button>
        </div>
      </form>
    <//>
  `;
}
