// The page of one run: where it stands, and what a person can do to it.

import { get, isRetryable, post, runPath, watch } from "./api.js";
import { attempt, duration, el, linkTo, pretty, setStatus, setText, show, sleep } from "./dom.js";
import { report } from "./list.js";
import { promptOf } from "./messages.js";
import { Timeline } from "./timeline.js";

const ENDINGS = ["completed", "stopped", "timed_out", "failed"];
const SIGNS_OF_WORK = ["text", "reasoning", "step", "tool_started", "child_started"];

export async function showRun(id, settings, signal) {
  const page = new RunPage(id, signal);
  settings.then(({ workflows_url }) => page.linkToTemporal(workflows_url));
  await page.follow();
}

class RunPage {
  #questions = new Map();
  #steers = new Set();
  #messages = [];
  #drawing = false;

  constructor(id, signal) {
    this.id = id;
    this.signal = signal;
    this.path = runPath(id);
    this.parts = show("run");
    this.timeline = new Timeline(this.parts.timeline, this.path);
    this.#wireControls();
    this.#stickToBottom();
  }

  linkToTemporal(workflows) {
    if (!workflows) return;
    this.parts.temporal.href = `${workflows}/${encodeURIComponent(this.id)}`;
    this.parts.temporal.hidden = false;
  }

  async follow() {
    const onError = (message) => setText(this.parts.connection, message);
    while (!this.run) {
      if (this.signal.aborted) return;
      try {
        this.run = await get(this.path);
      } catch (error) {
        setText(this.parts.agent, this.id);
        onError(error.message);
        if (!isRetryable(error)) return;
        await sleep(1000);
      }
    }
    // The events replay from the start, and old ones must not turn the header back.
    this.since = new Date(this.run.updated_at);
    this.#draw();
    this.#loadPrompt();
    this.#keepTime();
    await watch(this.id, { signal: this.signal, onEvent: (event) => this.#take(event), onError });
  }

  get #ended() {
    return ENDINGS.includes(this.run.status);
  }

  #take(event) {
    this.timeline.add(event);
    if (event.type === "steered") {
      this.#steers.add(event.text);
      this.#drawPrompt();
    }
    if (this.#ended || new Date(event.time) < this.since) return;
    const before = this.run.status;
    this.#advance(this.run, event);
    // A turn that was queued learns of the earlier turns only when it starts.
    if (before === "queued" && this.run.status !== before) this.#loadPrompt();
    if (!this.#drawing) requestAnimationFrame(() => this.#draw());
    this.#drawing = true;
  }

  #advance(run, event) {
    run.updated_at = event.time;
    if (event.type === "finished") return Object.assign(run, event.result);
    if (event.type === "step") Object.assign(run, { steps: event.step, usage: event.usage });
    if (event.type === "retrying") run.attempt = event.attempt;
    if (event.type === "stopping") run.status = "stopping";
    if (run.status === "stopping") return;
    if (event.interrupts) {
      run.interrupts = event.interrupts;
      run.status = event.interrupts.length || event.type === "paused" ? "waiting" : "running";
    } else if (["queued", "waiting"].includes(run.status) && SIGNS_OF_WORK.includes(event.type)) {
      run.status = "running";
    }
  }

  async #keepTime() {
    while (!this.signal.aborted && !this.#ended) {
      await sleep(1000);
      // No event marks the moment a worker picks a run up.
      if (this.run.status === "queued" && !document.hidden) {
        const now = await get(this.path).catch(() => null);
        if (now?.status === "running" && this.run.status === "queued") {
          this.run.status = "running";
          this.#loadPrompt();
        }
      }
      this.#draw();
    }
  }

  async #loadPrompt() {
    const loaded = await get(`${this.path}/messages`).catch(() => null);
    this.#messages = loaded?.messages ?? this.#messages;
    this.#drawPrompt();
  }

  #drawPrompt() {
    this.parts.prompt.replaceChildren(...promptOf(this.#messages, this.#steers));
  }

  #draw() {
    this.#drawing = false;
    if (this.signal.aborted) return;
    const { run, parts } = this;
    const ended = this.#ended;
    document.title = `${run.agent}: ${run.status.replace("_", " ")} · Belay`;
    setText(parts.agent, run.agent);
    setStatus(parts.status, run.status);
    // Stop stays while stopping, as it overtakes a stop that is waiting for the step.
    parts.stop.hidden = ended;
    parts.pause.hidden = run.status !== "running";
    parts.resume.hidden = !ended || run.status === "completed";
    parts.composer.hidden = false;
    parts.composer.elements.text.placeholder = ended
      ? "Carry on with a new message"
      : "Steer the agent: its next model call sees this";
    setText(parts.send, ended ? "Send" : "Steer");
    this.#drawFacts({
      Run: this.id,
      Conversation: run.conversation,
      Steps: run.steps.toLocaleString(),
      Tokens: run.usage.total_tokens.toLocaleString(),
      Attempt: run.attempt > 1 && String(run.attempt),
      Time: duration(run.started_at, ended ? run.updated_at : Date.now()),
    });
    this.#drawQuestions(run.status === "waiting" ? run.interrupts : []);
    report(run);
  }

  #drawFacts(facts) {
    const list = this.parts.facts;
    Object.entries(facts).forEach(([name, value], index) => {
      const fact = list.children[index] ?? list.appendChild(el("div", {}, el("dt", {}, name), el("dd")));
      fact.hidden = !value;
      setText(fact.lastChild, value || "");
    });
  }

  #drawQuestions(open) {
    for (const [id, card] of this.#questions) {
      if (!open.some((question) => question.id === id)) card.remove();
    }
    for (const question of open.filter(({ id }) => !this.#questions.has(id))) {
      this.#questions.set(question.id, this.parts.questions.appendChild(this.#card(question)));
    }
  }

  #card({ id, name, reason, source }) {
    const other = el("input", { placeholder: "Or type an answer", ariaLabel: "Answer", required: true });
    const answer = (value) =>
      attempt(controls, this.parts.problem, () =>
        post(`${this.path}/respond`, { answers: { [id]: value } }),
      );
    const button = (kind, label, value) =>
      el(kind, { type: "button", title: `Answers "${value}"`, onclick: () => answer(value) }, label);
    const controls = el(
      "fieldset.row",
      {},
      button("button.primary", "Approve", "yes"),
      button("button", "Deny", "no"),
      other,
      el("button", {}, "Answer"),
    );
    const onsubmit = (event) => {
      event.preventDefault();
      answer(other.value);
    };
    return el(
      "form.question",
      { onsubmit },
      el("h2", {}, `${source || this.run.agent} is waiting for you`, el("code", {}, name)),
      reason !== null && el(typeof reason === "string" ? "p.text" : "pre", {}, pretty(reason)),
      controls,
    );
  }

  #wireControls() {
    const { stop, pause, resume, composer, send, problem } = this.parts;
    const text = composer.elements.text;
    const requestStop = (mode) => post(`${this.path}/stop`, { reason: "Stopped from the console.", mode });
    stop.onclick = () => attempt(stop, problem, () => requestStop("now"));
    pause.onclick = () => attempt(pause, problem, () => requestStop("after_step"));
    resume.onclick = () => attempt(resume, problem, () => this.#resume());
    text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      composer.requestSubmit();
    };
    composer.onsubmit = (event) => {
      event.preventDefault();
      attempt(send, problem, async () => {
        if (this.#ended) await this.#resume(text.value);
        else await post(`${this.path}/steer`, { text: text.value });
        composer.reset();
      });
    };
  }

  async #resume(prompt) {
    location.hash = linkTo((await post(`${this.path}/resume`, { prompt })).id);
  }

  /** Follows new output, unless the reader has scrolled up or opened something. */
  #stickToBottom() {
    const { scroll, page } = this.parts;
    let [stuck, top] = [true, 0];
    scroll.onscroll = () => {
      const atBottom = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 30;
      stuck = atBottom || (stuck && scroll.scrollTop >= top);
      top = scroll.scrollTop;
    };
    page.onclick = (event) => {
      if (event.target.closest("summary")) stuck = false;
    };
    const observer = new ResizeObserver(() => stuck && scroll.scrollTo(0, scroll.scrollHeight));
    observer.observe(page);
    this.signal.addEventListener("abort", () => observer.disconnect());
  }
}
