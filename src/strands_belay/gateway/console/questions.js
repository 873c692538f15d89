// The questions that wait for a person, on a run's page and in the inbox.

import { get, parse, post, rowsOf, runPath } from "./api.js";
import { useRecord } from "./record.js";
import {
  Button,
  Data,
  Details,
  Page,
  Problem,
  RunLink,
  html,
  useAction,
  useEffect,
  useKept,
  useLayoutEffect,
  useLoaded,
  useRef,
  useState,
  useSurroundings,
} from "./view.js";
import { age, dollars, outcome, questionTitle, time } from "./words.js";

const SHOWN = 20;

export const waitingRuns = (fields, options) =>
  rowsOf("runs", "runs", { status: "waiting", needs_attention: true, ...fields }, options);

export function Inbox({ waiting: { data, error } }) {
  const [shown, setShown] = useState(SHOWN);
  const rows = data?.rows.toReversed() ?? [];
  return html`
    <${Page} title="Inbox" beside=${html`<a href="#/runs?needs_attention=true">All runs that need attention</a>`}>
      <${Questions} runs=${rows.slice(0, shown).map((run) => ({ ...run, isNamed: true }))} />
      <${Problem} error=${error} />
      ${data && !rows.length && html`<p class="quiet">Nothing is waiting for a person.</p>`}
      ${rows.length > shown && html`<button onClick=${() => setShown(shown + SHOWN)}>Show more</button>`}
    <//>
  `;
}

/**
 * A card for each question that `runs` have had since this was first drawn. Cards are only ever
 * added at the end, so that none slides under the pointer. A run's questions are read again when its
 * count `asked` changes, or every few seconds if it has none.
 */
export function Questions({ runs }) {
  const [cards, setCards] = useState([]);
  function update(run, open) {
    setCards((old) => {
      const isKnown = ({ id }) => old.some((it) => it.run.id === run.id && it.question.id === id);
      const isGone = (card) => card.run.id === run.id && !open.some((it) => it.id === card.question.id);
      return [
        ...old.map((card) => (isGone(card) ? { ...card, isClosed: true } : card)),
        ...open.filter((it) => !isKnown(it)).map((question) => ({ run, question })),
      ];
    });
  }
  // A run that has left the list is read until its cards have closed.
  const stillOpen = cards.filter((it) => !it.isClosed).map(({ run }) => ({ ...run, asked: undefined }));
  const watched = new Map([...stillOpen, ...runs].map((run) => [run.id, run]));
  return html`
    ${cards.map((card) => html`<${Question} key=${`${card.run.id} ${card.question.id}`} ...${card} />`)}
    ${[...watched.values()].map((run) => html`<${Reader} key=${run.id} run=${run} onRead=${update} />`)}
  `;
}

function Reader({ run, onRead }) {
  async function load(signal) {
    const { questions } = await get(`${runPath(run.id)}/questions`, signal).catch((error) => {
      if (error.status === 404) return { questions: [] };
      throw error;
    });
    if (!signal.aborted) onRead(run, questions);
  }
  const { error } = useLoaded(load, [run.id, run.asked], run.asked === undefined ? 4000 : 0);
  return error ? html`<${Problem} error=${error} />` : null;
}

/** It follows the run only until it knows what became of the question. */
function Outcome({ run, id, onKnown }) {
  const { record, connection } = useRecord(run);
  const item = record.questions.get(id);
  const isKnown = item?.end || record.result || record.status === "stopping";
  useEffect(() => {
    if (isKnown) onKnown(item?.answer === undefined ? "Not answered: the run ended first" : outcome(item));
  }, [isKnown]);
  return connection || "It is no longer open.";
}

/** Strands writes the call into its prompt with letters escaped. The card has the call itself. */
function reasonOf({ name, reason, tool }) {
  if (name !== "strands:human-in-the-loop" || typeof reason !== "string") return reason;
  const [prompt, input] = reason.split(/\n {2}Input: (?=[^\n]*$)/);
  const isTheCall = tool && input && JSON.stringify(parsed(input)) === JSON.stringify(tool.input);
  if (!isTheCall) return reason;
  return prompt === `Approve "${tool.name}"?` ? null : prompt;
}

function parsed(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** A bare "no" would be true to a hook that tests `if not answer`, so it is marked as a denial. */
const asTyped = (text) => (/^(no|No|NO|n|N)$/.test(text.trim()) ? { "belay:denial": text.trim() } : text);

function Question({ run, question, isClosed }) {
  const { id, kind, name, reason, tool, source, expires_at } = question;
  const { me } = useSurroundings();
  const action = useAction();
  const [isSettled, settle] = useState(false);
  const [told, tell] = useState(null);
  const place = useRef();
  const isOver = isClosed || isSettled;
  const answer = async (value) => {
    try {
      await post(`${runPath(run.id)}/respond`, { answers: { [id]: value } });
    } catch (error) {
      if (error.status === 409) settle(true);
      throw error.status === 409 ? new Error(`Your answer was not taken. ${error.message}`) : error;
    }
    settle(true);
  };
  // The controls' place keeps its height, and the focus, when they go.
  const height = useRef(0);
  const hadFocus = useRef(false);
  if (place.current?.querySelector("button, input")) {
    height.current = place.current.getBoundingClientRect().height;
    hadFocus.current = place.current.contains(document.activeElement);
  }
  useLayoutEffect(() => {
    if (isOver && hadFocus.current) place.current.focus({ preventScroll: true });
  }, [isOver]);
  const choice = (label, value, look) =>
    html`<${Button} class=${look} action=${action} work=${() => answer(value)}>${label}<//>`;
  const typed = (label, toAnswer) =>
    html`<${Typed} name=${`${run.id}:${id}`} label=${label} send=${(text) => action.act(() => answer(toAnswer(text)))} />`;
  const controls = {
    interrupt: () => html`
      <div class="row">${choice("Approve", "yes", "primary")}${choice("Deny", asTyped("no"), "danger")}</div>
      <${Details} summary="Give another answer" content=${() => typed("Answer", asTyped)} />
    `,
    client_tool: () => typed("Its result", String),
    unknown_outcome: () => html`
      ${typed("It took effect, with this result", (result) => ({ result }))}
      <div class="row">${choice("It did not: run it again", "retry")}${choice("Tell the agent that nobody knows", "unknown")}</div>
    `,
    changed_course: () => html`
      <div class="row">${choice("It is: use the recorded result", "use_recorded")}${choice("It is not: run it", "run_again")}${choice("Stop the run", "stop", "danger")}</div>
    `,
    budget: () => html`
      <${Raise} reason=${reason} send=${(amounts) => action.act(() => answer(amounts))} />
      <div class="row">${name !== "allowance" && choice("Allow one last reply", "wrap_up")}${choice("Stop the run", "stop", "danger")}</div>
    `,
  };
  const mayAnswer = me.operator || question.answered_by !== "operator";
  const input =
    tool?.input ??
    (kind === "unknown_outcome" ? reason.input : kind === "client_tool" ? reason : undefined);
  return html`
    <section class="question card ${isOver ? "closed" : ""}">
      <h2>${questionTitle(question, tool)}</h2>
      ${run.isNamed && html`<${About} run=${run} />`}
      ${source && html`<p class="quiet">Asked by <bdi>${source}</bdi></p>`}
      ${kind === "interrupt" && reasonOf(question) !== null && html`<${Data} value=${reasonOf(question)} />`}
      ${kind === "changed_course" && html`<${Data} value=${reason.message} />`}
      ${kind === "budget" && html`<p>${reason.message}</p>`}
      ${kind === "unknown_outcome" && html`<p>It was cut short while it ran. Look for the key <code>${reason.idempotency_key}</code> in the system that it called.</p>`}
      ${input !== undefined && html`<p class="label">Arguments</p><${Data} value=${input} />`}
      ${expires_at && html`<p>Time to answer: until <time datetime=${expires_at}>${time(expires_at)}</time>.</p>`}
      <div class="controls stack" tabindex="-1" ref=${place} style=${isOver ? { minHeight: `${height.current}px` } : {}}>
        ${!isOver && (mayAnswer ? controls[kind]?.() : html`<p>It waits for the operator.</p>`)}
        ${isOver && html`<p class="outcome" role="status">${told ?? html`<${Outcome} run=${run.id} id=${id} onKnown=${tell} />`}</p>`}
        <${Problem} error=${action.error} />
      </div>
    </section>
  `;
}

const About = ({ run }) => html`
  <p class="quiet">
    <bdi>${run.agent}</bdi> · <${RunLink} id=${run.id} /> · started ${age(run.started_at)}
    ${run.owner && html` · for <bdi>${run.owner}</bdi>`}
    ${run.parent && html` · part of <${RunLink} id=${run.parent} />`}
  </p>
`;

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
