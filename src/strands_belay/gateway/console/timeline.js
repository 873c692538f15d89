// Draws a run's events in order: its text, tools and sub-agents.

import { get } from "./api.js";
import { badge, duration, el, linkTo, pretty, setStatus } from "./dom.js";
import { resultOf, said } from "./messages.js";

const CAUSES = {
  request: "Stopped",
  cancel: "Cancelled in Temporal",
  terminate: "Terminated in Temporal",
  budget: "Stopped at its limit",
  superseded: "A newer message took over",
  deadline: "Ran out of time",
};

const ORDINARY_STOP_REASONS = ["end_turn", "stop_sequence", "tool_use"];

export class Timeline {
  /** By source: the latest section of each sub-agent. */
  #agents = new Map();
  /** By source: the text and reasoning that no step has recorded yet. */
  #drafts = new Map();
  #tools = new Map();
  /** By source: the paragraph of the last recorded reply, if that had any text. */
  #replies = new Map();
  #lastReply = "";

  constructor(root, path) {
    this.root = root;
    this.path = path;
  }

  add(event) {
    const { type, source } = event;
    if (type === "text" || type === "reasoning") this.#write(event);
    else if (type === "step") this.#keep(source);
    else if (type === "rewritten") this.#rewrite(event);
    else if (type === "retrying") this.#retry(event);
    else if (event.tool) this.#tool(event);
    else if (event.child) this.#child(event.child);
    else if (type === "steered") this.root.append(said("Steer", event.text));
    else if (type === "answered") this.#answered(event.input ?? {});
    else if (type === "finished") this.#finish(event.result);
  }

  /** Where a source's output goes. A path such as `team/writer` nests in its nearest parent. */
  #place(source) {
    if (!source) return this.root;
    return this.#agents.get(source)?.body ?? this.#place(parentOf(source));
  }

  #write({ type, source, text }) {
    if (!this.#drafts.has(source)) this.#drafts.set(source, {});
    const draft = this.#drafts.get(source);
    if (!draft[type]) {
      const paragraph = (draft[type] = el("p.text", { dir: "auto" }));
      const folded = () => el("details.aside", {}, el("summary", {}, "Reasoning"), paragraph);
      this.#place(source).append(type === "text" ? paragraph : folded());
    }
    draft[type].append(text);
  }

  #answered(answers) {
    this.root.append(...Object.values(answers).map((answer) => said("Answer", pretty(answer))));
  }

  #keep(source) {
    this.#lastReply = this.#drafts.get(source)?.text?.textContent ?? this.#lastReply;
    this.#replies.set(source, this.#drafts.get(source)?.text);
    this.#drafts.delete(source);
  }

  #rewrite({ source, text }) {
    if (!this.#replies.get(source)) {
      this.#replies.set(source, this.#place(source).appendChild(el("p.text", { dir: "auto" })));
    }
    this.#replies.get(source).textContent = this.#lastReply = text;
  }

  #retry({ source, reason }) {
    for (const [whose, draft] of this.#drafts) {
      if (source && source !== whose) continue;
      draft.text?.remove();
      draft.reasoning?.parentElement.remove();
      this.#drafts.delete(whose);
    }
    this.#place(source).append(el("p.note", {}, `Trying again. ${reason}`));
  }

  #tool({ type, tool, input, time }) {
    if (!this.#tools.has(tool.key)) this.#tools.set(tool.key, this.#toolCard(tool, input));
    const card = this.#tools.get(tool.key);
    const running = tool.status === "running";
    if (type === "tool_started") card.started = time;
    setStatus(card.status, tool.status);
    card.time.textContent = running || !card.started ? "" : duration(card.started, time);
    card.report.hidden = !running || !(tool.message || tool.total);
    card.message.textContent = tool.message ?? "";
    card.bar.hidden = !(tool.total > 0);
    if (tool.total > 0) Object.assign(card.bar, { max: tool.total, value: tool.done ?? 0 });
    card.showResult();
  }

  #toolCard(tool, input = {}) {
    const [status, time, message, bar] = [badge("running"), el("time"), el("span"), el("progress")];
    const [report, result] = [el("span.report", {}, bar, message), el("pre")];
    const outcome = el("div", { hidden: true }, el("span.label", {}, "Result"), result);
    const details = el(
      "details.tool",
      {},
      el("summary", {}, el("strong", {}, tool.name), el("code", {}, brief(input)), time, status, report),
      el("div", {}, el("span.label", {}, "Input"), el("pre", {}, pretty(input))),
      outcome,
    );
    // A result can be megabytes, so it is fetched only when someone looks.
    const showResult = async () => {
      outcome.hidden = ["running", "paused"].includes(status.dataset.status);
      if (!details.open || outcome.hidden) return;
      try {
        const { messages } = await get(`${this.path}/messages?${new URLSearchParams({ source: tool.source })}`);
        result.textContent = resultOf(messages, tool.id) ?? "The agent no longer holds this result.";
      } catch (error) {
        result.textContent = error.message;
      }
    };
    details.ontoggle = showResult;
    this.#place(tool.source).append(details);
    return { status, time, message, bar, report, showResult };
  }

  #child({ agent, source, status, id }) {
    let section = this.#agents.get(source);
    if (!section || (status === "running" && section.status.dataset.status !== "running")) {
      section = { status: badge(status), body: el("div.flow"), isRun: Boolean(id) };
      const name = id ? el("a", { href: linkTo(id) }, agent) : agent;
      const label = el("span.label", {}, id ? "Run" : "Sub-agent");
      const header = el("header.row", {}, label, el("strong", {}, name), section.status);
      this.#place(id ? "" : parentOf(source)).append(el("section.child", {}, header, section.body));
      this.#agents.set(source, section);
    }
    setStatus(section.status, status);
  }

  #finish({ status, text, output, stop, stop_reason, error, unknown_calls, unread_steers, steered_into }) {
    for (const section of this.#agents.values()) {
      if (!section.isRun && section.status.dataset.status === "running") setStatus(section.status, status);
    }
    // A pipeline's answer, or one that a hook wrote, was never streamed.
    if (status === "completed" && text.trim() && text.trim() !== this.#lastReply.trim()) {
      this.root.append(el("p.text", { dir: "auto" }, text));
    }
    const list = (label, items) => items?.length > 0 && el("p", {}, `${label}: ${items.join(", ")}`);
    const unusual = status === "completed" && stop_reason && !ORDINARY_STOP_REASONS.includes(stop_reason);
    const ending = el(
      "div.ending",
      {},
      el("strong", {}, stop ? (CAUSES[stop.cause] ?? "Stopped") : error ? "Failed" : "Completed"),
      stop?.reason && el("p", {}, stop.reason),
      unusual && el("p", {}, `The reply ended with the stop reason ${stop_reason}.`),
      error && el("p", {}, error),
      list("Could not be stopped", stop?.still_running),
      list("Outcome unknown", unknown_calls.map((call) => call.name)),
      list("Steers that the model did not see", unread_steers),
      steered_into && el("a", { href: linkTo(steered_into) }, "Its message went to the running turn."),
      output !== null && el("pre", {}, pretty(output)),
    );
    ending.dataset.status = status;
    this.root.append(ending);
  }
}

const parentOf = (source) => source.slice(0, Math.max(0, source.lastIndexOf("/")));

function brief(input) {
  const fields = Object.entries(input).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  return fields.join(", ").slice(0, 200);
}
