// The form that starts a run.

import { get, post, runPath } from "./api.js";
import { LimitFields, limitsIn } from "./limits.js";
import {
  Details,
  Page,
  Problem,
  RunLink,
  html,
  linkToConversation,
  linkToRun,
  newKey,
  useAction,
  useKept,
  useLoaded,
  useState,
} from "./view.js";

const newDraft = (agent, conversation = "") => ({ agent, conversation, id: `run-${newKey()}` });

export function useAgents(isWanted = true) {
  const { data, error } = useLoaded((signal) => isWanted && get("agents", signal), [isWanted]);
  return { agents: data?.agents ?? [], error };
}

export const AgentChoice = ({ agents, ...rest }) => html`
  <label>Agent
    <select required name="agent" ...${rest}>
      ${agents.map(({ name }) => html`<option value=${name}>${name}</option>`)}
    </select>
  </label>
`;

/** With a `conversation`, it begins that one. */
export function Start({ conversation }) {
  const { agents: offered, error } = useAgents();
  const agents = offered.filter((it) => !conversation || it.kind === "agent");
  // The run's id is chosen with the draft, so to send it again cannot start a second run.
  const [draft, keep] = useKept(`start:${conversation ?? ""}`, newDraft("", conversation));
  const [showsMore] = useState(["conversation", "minutes", "steps", "tokens", "cost"].some((it) => draft[it]));
  const [earlier, setEarlier] = useState(null);
  const action = useAction();
  const agent = agents.find(({ name }) => name === draft.agent) ?? agents[0];
  const field = (name) => ({
    name,
    value: draft[name] ?? "",
    onInput: (event) => keep({ ...draft, [name]: event.target.value }),
  });

  async function start() {
    const request = {
      id: draft.id,
      agent: agent.name,
      prompt: draft.prompt,
      conversation: (agent.kind === "agent" && draft.conversation.trim()) || undefined,
      timeout_seconds: draft.minutes ? draft.minutes * 60 : undefined,
      limits: limitsIn(draft),
    };
    try {
      await post("runs", request);
    } catch (refusal) {
      if (refusal.status !== 409) throw refusal;
      keep({ ...draft, id: newDraft().id });
      if (!refusal.message.includes("different request")) throw refusal;
      return setEarlier((await get(runPath(request.id))).id);
    }
    keep(newDraft(agent.name, conversation));
    location.hash = conversation && request.conversation ? linkToConversation(request.conversation) : linkToRun(request.id);
  }

  const onKeyDown = (event) =>
    event.key === "Enter" &&
    (event.ctrlKey || event.metaKey) &&
    event.currentTarget.requestSubmit();
  return html`
    <${Page} title=${conversation ? "Start a conversation" : "Start a run"}>
      <form class="stack" onKeyDown=${onKeyDown} onSubmit=${(event) => (event.preventDefault(), action.act(start))}>
        <${AgentChoice} agents=${agents} ...${field("agent")} value=${agent?.name} />
        <p class="quiet">${agent ? agent.description : "Asking the workers for their agents…"}</p>
        <label>Prompt<textarea rows="6" dir="auto" required ...${field("prompt")} /></label>
        <${Details} summary="Conversation and limits" open=${showsMore} content=${() => html`
          <div class="row">
            ${agent?.kind !== "pipeline" && html`<label>Conversation<input placeholder="None" ...${field("conversation")} /></label>`}
            <label>Minutes<input type="number" min="0.01" step="any" placeholder="No limit" ...${field("minutes")} /></label>
            <${LimitFields} field=${field} />
          </div>
        `} />
        <${Problem} error=${action.error ?? error} />
        ${earlier && html`<p class="notice" role="alert">Your earlier try did start a run, <${RunLink} id=${earlier} />. Press Start again for a second one.</p>`}
        <div class="row"><button class="primary" aria-disabled=${action.isBusy}>Start</button><span class="quiet">Ctrl+Enter</span></div>
      </form>
    <//>
  `;
}
