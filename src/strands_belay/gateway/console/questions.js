// The questions that wait for a person, on a run's page and in the inbox.

import { get, post, rowsOf, runPath } from "./api.js";
import {
  Button,
  Data,
  Details,
  Page,
  Problem,
  RunLink,
  html,
  useAction,
  useKept,
  useLoaded,
  useState,
} from "./view.js";
import { age, dollars, questionTitle, time } from "./words.js";

const SHOWN = 20;

export const waitingRuns = (fields, options) =>
  rowsOf("runs", "runs", { status: "waiting", needs_attention: true, ...fields }, options);

export function Inbox({ waiting: { data, error } }) {
  const [shown, setShown] = useState(SHOWN);
  const rows = data?.rows.toReversed() ?? [];
  return html`
    <${Page} title="Inbox" beside=${html`<a href="#/runs?needs_attention=true">All runs that need attention</a>`}>
      <${Problem} error=${error} />
      ${data && !rows.length && html`<p class="quiet">Nothing is waiting for a person.</p>`}
      ${rows.slice(0, shown).map((run) => html`<${Questions} key=${run.id} run=${run} isNamed every=${5000} />`)}
      ${rows.length > shown && html`<button onClick=${() => setShown(shown + SHOWN)}>Show more</button>`}
    <//>
  `;
}

/** They are read again when `version` changes, and `every` so many milliseconds. */
export function Questions({ run, version, every, isNamed = false, onAnswer }) {
  const { data, error, reload } = useLoaded(
    (signal) => get(`${runPath(run.id)}/questions`, signal),
    [run.id, version],
    every,
  );
  const about =
    isNamed &&
    html`
    <p class="quiet">
      <bdi>${run.agent}</bdi> · <${RunLink} id=${run.id} /> · started ${age(run.started_at)}
      ${run.owner && html` · for <bdi>${run.owner}</bdi>`}
      ${run.parent && html` · part of <${RunLink} id=${run.parent} />`}
    </p>
  `;
  const done = () => (reload(), onAnswer?.());
  return html`
    <${Problem} error=${error} />
    ${data?.questions.map((it) => html`<${Question} key=${it.id} run=${run.id} question=${it} about=${about} done=${done} />`)}
  `;
}

function Question({ run, question, about, done }) {
  const { id, kind, reason, tool, source, expires_at } = question;
  const action = useAction();
  const answer = async (value) => {
    await post(`${runPath(run)}/respond`, { answers: { [id]: value } });
    done();
  };
  const choice = (label, value, look) =>
    html`<${Button} class=${look} action=${action} work=${() => answer(value)}>${label}<//>`;
  const typed = (label, toAnswer) =>
    html`<${Typed} name=${`${run}:${id}`} label=${label} send=${(text) => action.act(() => answer(toAnswer(text)))} />`;
  const controls = {
    interrupt: () => html`
      <div class="row">${choice("Approve", "yes", "primary")}${choice("Deny", "no", "danger")}</div>
      <${Details} summary="Give another answer" content=${() => typed("Answer", String)} />
    `,
    client_tool: () => typed("Its result", String),
    unknown_outcome: () => html`
      <p>Its worker was lost while it ran. Look for the key <code>${reason.idempotency_key}</code> in the system that it called.</p>
      ${typed("It took effect, with this result", (result) => ({ result }))}
      <div class="row">${choice("It did not: run it again", "retry")}${choice("Tell the agent that nobody knows", "unknown")}</div>
    `,
    changed_course: () => html`
      <${Data} value=${reason.message} />
      <div class="row">${choice("It is: use the recorded result", "use_recorded")}${choice("It is not: run it", "run_again")}${choice("Stop the run", "stop", "danger")}</div>
    `,
    budget: () => html`
      <p>${reason.message}</p>
      <${Raise} reason=${reason} send=${(amounts) => action.act(() => answer(amounts))} />
      <div class="row">${choice("Allow one last reply", "wrap_up")}${choice("Stop the run", "stop", "danger")}</div>
    `,
  };
  const input =
    tool?.input ??
    (kind === "unknown_outcome" ? reason.input : kind === "client_tool" ? reason : undefined);
  return html`
    <section class="question card">
      <h2>${questionTitle(question, tool)}</h2>
      ${about}
      ${source && html`<p class="quiet">Asked by <bdi>${source}</bdi></p>`}
      ${kind === "interrupt" && reason !== null && html`<${Data} value=${reason} />`}
      ${input !== undefined && html`<p class="label">Arguments</p><${Data} value=${input} />`}
      ${expires_at && html`<p>It expires at <time datetime=${expires_at}>${time(expires_at)}</time>.</p>`}
      ${controls[kind]?.()}
      <${Problem} error=${action.error} />
    </section>
  `;
}

function Typed({ name, label, send }) {
  const [text, keep] = useKept(`answer:${name}`, "");
  return html`
    <form class="row" onSubmit=${(event) => (event.preventDefault(), send(text))}>
      <label class="wide">${label}<input required dir="auto" value=${text} onInput=${(event) => keep(event.target.value)} /></label>
      <button>Send</button>
    </form>
  `;
}

function Raise({ reason: { limits, spent }, send }) {
  function submit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].filter(([, amount]) => Number(amount) > 0);
    send(Object.fromEntries(given.map(([unit, amount]) => [unit, Number(amount)])));
  }
  const field = ([unit, limit]) => html`
    <label>
      ${unit === "cost" ? `More dollars (${dollars(spent.cost)} spent)` : `More ${unit} (${spent[unit].toLocaleString()} spent)`}
      <input name=${unit} type="number" min="0" step=${unit === "cost" ? "any" : 1} defaultValue=${spent[unit] >= limit ? limit : 0} />
    </label>
  `;
  return html`<form class="row" onSubmit=${submit}>${Object.entries(limits).map(field)}<button class="primary">Raise the budget</button></form>`;
}
