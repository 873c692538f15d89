// The form that starts a run.

import { get, isRetryable, post } from "./api.js";
import { attempt, linkTo, setText, show, sleep } from "./dom.js";
import { offerAgents } from "./list.js";

const DRAFT = `belay-draft:${location.pathname}`;
const AGENT = `belay-agent:${location.pathname}`;

export async function showStart(signal) {
  const { root: form, description, problem } = show("new-run");
  const { agent, prompt } = form.elements;
  document.title = "Belay";
  prompt.value = sessionStorage.getItem(DRAFT) ?? "";
  prompt.focus();
  prompt.oninput = () => sessionStorage.setItem(DRAFT, prompt.value);
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(form.querySelector("button"), problem, async () => {
      const run = await post("runs", requestOf(form.elements));
      sessionStorage.removeItem(DRAFT);
      sessionStorage.setItem(AGENT, agent.value);
      location.hash = linkTo(run.id);
    });
  };

  description.textContent = "Asking the workers for their agents…";
  const agents = await loadAgents(problem, signal);
  const last = sessionStorage.getItem(AGENT);
  agent.append(...agents.map(({ name }) => new Option(name, name, false, name === last)));
  agent.onchange = () => setText(description, agents[agent.selectedIndex]?.description ?? "");
  agent.onchange();
  offerAgents(agents.map(({ name }) => name));
}

async function loadAgents(problem, signal) {
  while (!signal.aborted) {
    try {
      const { agents } = await get("agents");
      setText(problem, "");
      return agents;
    } catch (error) {
      setText(problem, error.message);
      if (!isRetryable(error)) break;
      await sleep(2000);
    }
  }
  return [];
}

function requestOf({ agent, prompt, conversation, minutes, steps, tokens }) {
  const number = (input, unit = 1) => (input.value ? input.valueAsNumber * unit : undefined);
  const limits = { steps: number(steps), tokens: number(tokens) };
  return {
    agent: agent.value,
    prompt: prompt.value,
    conversation: conversation.value.trim() || undefined,
    timeout_seconds: number(minutes, 60),
    limits: limits.steps || limits.tokens ? limits : undefined,
  };
}
