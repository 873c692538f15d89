// The form that starts a run.

import { get, post, runPath } from "./api.js";
import { LimitFields, limitsIn } from "./limits.js";
import {
  Page,
  Problem,
  RunLink,
  html,
  linkToRun,
  newKey,
  useAction,
  useKept,
  useLoaded,
  useState,
} from "./view.js";

const newDraft = (agent) => ({ agent, prompt: "", conversation: "", id: `run-${newKey()}` });

export function Start() {
  const { data, error } = useLoaded((signal) => get("agents", signal), []);
  // The run's id is chosen with the draft, so to send it again cannot start a second run.
  const [draft, keep] = useKept("start", newDraft(""));
  const [earlier, setEarlier] = useState(null);
  const action = useAction();
  const agent = data?.agents.find(({ name }) => name === draft.agent) ?? data?.agents[0];
  const field = (name) => ({
    name,
    value: draft[name],
    onInput: (event) => keep({ ...draft, [name]: event.target.value }),
  });

  async function start(form) {
    const { minutes } = form.elements;
    const request = {
      id: draft.id,
      agent: agent.name,
      prompt: draft.prompt,
      conversation: (agent.kind === "agent" && draft.conversation.trim()) || undefined,
      timeout_seconds: minutes.value ? minutes.valueAsNumber * 60 : undefined,
      limits: limitsIn(form),
    };
    try {
      await post("runs", request);
    } catch (refusal) {
      if (refusal.status !== 409) throw refusal;
      keep({ ...draft, id: newDraft().id });
      if (!refusal.message.includes("different request")) throw refusal;
      return setEarlier((await get(runPath(request.id))).id);
    }
    keep(newDraft(agent.name));
    location.hash = linkToRun(request.id);
  }

  const onKeyDown = (event) =>
    event.key === "Enter" &&
    (event.ctrlKey || event.metaKey) &&
    event.currentTarget.requestSubmit();
  return html`
    <${Page} title="Start a run">
      <form class="stack" onKeyDown=${onKeyDown} onSubmit=${(event) => (event.preventDefault(), action.act(() => start(event.target)))}>
        <label>Agent
          <select required ...${field("agent")} value=${agent?.name}>
            ${data?.agents.map(({ name }) => html`<option value=${name}>${name}</option>`)}
          </select>
        </label>
        <p class="quiet">${data ? agent?.description : "Asking the workers for their agents…"}</p>
        <label>Prompt<textarea rows="6" dir="auto" required ...${field("prompt")} /></label>
        <details>
          <summary>Conversation and limits</summary>
          <div class="row inside">
            ${agent?.kind !== "pipeline" && html`<label>Conversation<input placeholder="None" ...${field("conversation")} /></label>`}
            <label>Minutes<input name="minutes" type="number" min="0.01" step="any" placeholder="No limit" /></label>
            <${LimitFields} placeholder="No limit" />
          </div>
        </details>
        <${Problem} error=${action.error ?? error} />
        ${earlier && html`<p class="notice" role="alert">Your earlier try did start a run, <${RunLink} id=${earlier} />. Press Start again for a second one.</p>`}
        <div class="row"><button class="primary" aria-disabled=${action.isBusy}>Start</button><span class="quiet">Ctrl+Enter</span></div>
      </form>
    <//>
  `;
}
