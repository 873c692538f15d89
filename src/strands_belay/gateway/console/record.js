// Folds a run's events into a tree of things that happened, each with its start and its end.

import { useEffect, useState } from "./view.js";
import { watch } from "./watching.js";
import { CAUSES, by, pause } from "./words.js";

const DRAW_EVERY = 100;
const NOTHING = { total_tokens: 0, cost: 0 };

export class RunRecord {
  events = [];
  root = { kind: "agent", source: "", items: [], version: 0 };
  status = null;
  result = null;
  /** It rises whenever the questions may have changed. */
  asked = 0;
  usage = NOTHING;
  steps = 0;
  calls = new Map();
  /** The rows of its questions, open or not, by their ids. */
  questions = new Map();
  /** The rows of the runs that it has started. */
  children = [];
  #agents = new Map([["", this.root]]);
  #everyAgent = [this.root];
  #tries = new Set();
  #throttled = new Map();
  #replies = new Map();
  #questions = new Map();
  #paused = null;
  #count = 0;

  feed(event) {
    const now = Date.parse(event.time);
    this.events.push(event);
    this.start ??= now;
    this.now = now;
    if (this.#paused) this.#change(this.#paused, { end: now });
    this.#paused = null;
    if (this.status !== "stopping") this.status = this.#questions.size ? "waiting" : "running";
    this.#handlers[event.type]?.(event);
  }

  #handlers = {
    started: () => (this.status = null),
    text: (event) => this.#stream(event, "text"),
    reasoning: (event) => this.#stream(event, "reasoning"),
    rewritten: (event) => this.#change(this.#reply(event), { text: event.text }),
    step: (event) => {
      const reply = this.#reply(event);
      const [total_tokens, cost] = ["total_tokens", "cost"].map(
        (it) => (event.usage[it] ?? 0) - (this.usage[it] ?? 0),
      );
      this.#change(reply, { ...this.#times(event), step: event.step, usage: { total_tokens, cost } });
      Object.assign(this, { usage: event.usage, steps: event.step });
      for (const call of event.calls ?? []) this.#call(call, event.source, call.input);
    },
    retrying: ({ source, reason }) => {
      for (const [id, reply] of this.#replies) {
        if (reply.end || (source && reply.parent.source !== source)) continue;
        reply.parent.items = reply.parent.items.filter((it) => it !== reply);
        this.#replies.delete(id);
        this.#change(reply.parent);
      }
      this.#mark(source, "retry", `Trying again. ${reason}`);
      this.#throttle([]);
    },
    rate_limited: ({ pauses = [] }) => this.#throttle(pauses),
    tool_started: ({ tool, source, input }) =>
      this.#change(this.#call(tool, source, input), {
        status: "running",
        start: this.now,
        end: null,
      }),
    tool_progress: ({ tool: { key, message, done, total } }) =>
      this.#change(this.calls.get(key), { message, done, total }),
    // A call that is not known here was begun by the run that this one resumes, and is shown there.
    tool_finished: ({ tool, output, clipped, ...event }) =>
      this.#change(this.calls.get(tool.key), { status: tool.status, output, clipped, ...this.#times(event) }),
    tool_skipped: ({ tool, output, clipped }) =>
      this.#change(this.calls.get(tool.key), {
        ...this.#times({}),
        status: tool.status === "error" ? "not_run" : tool.status,
        output,
        clipped,
      }),
    waiting: ({ interrupts }) => {
      for (const question of interrupts.filter(({ id }) => !this.#questions.has(id))) {
        const tool = this.calls.get(question.call);
        const item = this.#add(question.source, { kind: "question", question, tool });
        this.#questions.set(question.id, item);
        this.questions.set(question.id, item);
        this.#change(tool, { status: "waiting" });
      }
      this.status = "waiting";
      this.asked++;
    },
    answered: ({ input, by: answeredBy }) => {
      for (const [id, answer] of Object.entries(input)) {
        const item = this.#questions.get(id);
        this.#change(item, { answer, answeredBy, end: this.now });
        this.#questions.delete(id);
      }
      if (!this.#questions.size) this.status = "running";
      this.asked++;
    },
    paused: ({ pauses }) => {
      this.#paused = this.#add("", {
        kind: "mark",
        type: "pause",
        text: pauses.map(pause).join(" "),
      });
      this.status = "waiting";
    },
    steered: (event) => this.#add("", { kind: "steer", text: event.text, by: event.by, end: this.now }),
    // A file's source names the tool call that attached it, which is no agent.
    file: ({ file, source }) => this.#add(this.#nearest(source), { kind: "file", file, end: this.now }),
    child_started: ({ child, source }) => {
      const agent = this.#agent(source);
      if (child.id && !agent.child) this.children.push(agent);
      this.#change(agent, { child, status: child.status });
    },
    child_finished: ({ child, source }) => {
      const agent = this.#agent(source);
      this.#change(agent, { child, status: child.status, end: this.now, ...(!child.id && this.#extent(agent)) });
      this.#agents.delete(source);
    },
    stopping: ({ stop }) => {
      this.#mark("", "stop", [stop.by ? `It was stopped${by(stop.by)}.` : CAUSES[stop.cause], stop.reason].filter(Boolean).join(" "));
      this.status = "stopping";
      this.asked++;
    },
    finished: ({ result }) => {
      Object.assign(this, { result, status: result.status, usage: result.usage });
      this.#questions.clear();
      this.#close(this.root);
      this.asked++;
    },
  };

  /** Whether an agent, or one inside it, has a question open. */
  asks(source) {
    return [...this.#questions.values()].some(({ question }) =>
      !source || `${question.source}/`.startsWith(`${source}/`),
    );
  }

  /** No event tells of a try that failed. The run's recorded spans do. */
  addTries(spans) {
    const lastOfCall = new Map(spans.map((span) => [span.key, span]));
    for (const span of spans) {
      const id = JSON.stringify([span.source, span.key, span.started_at]);
      const hasRow = span.kind === "tool" ? lastOfCall.get(span.key) === span : span.step;
      if (hasRow || ["paused", "stopped"].includes(span.status) || this.#tries.has(id)) continue;
      const times = this.#times(span);
      const own = this.#everyAgent.filter((it) => it.source === span.source);
      const parent = own.find((it) => !(it.end < times.end)) ?? own.at(-1);
      if (!parent) continue;
      const place = parent.items.findIndex((it) => it.start > times.start);
      const afterStep = parent.items[place - 1]?.step ?? parent.items[place]?.afterStep ?? this.steps;
      const item = { kind: "try", span, ...times, number: this.#count++, version: 0, afterStep, parent };
      parent.items.splice(place < 0 ? parent.items.length : place, 0, item);
      this.#tries.add(id);
      // A node whose model failed until the run gave up raises no error of its own.
      const gaveUp = parent.status === "unfinished" && span.kind === "model" && span.error && place < 0;
      this.#change(parent, gaveUp ? { status: "failed" } : {});
    }
  }

  /** A call with no times of its own gets no duration, because writes are batched and would lie. */
  #times({ started_at, ended_at }) {
    if (!started_at) return { start: this.now, end: this.now };
    return { start: Date.parse(started_at), end: Date.parse(ended_at) };
  }

  /** A sub-agent has no times of its own, so it lasts as long as what it did. */
  #extent({ items }) {
    const timed = items.filter((it) => it.end > it.start);
    if (!timed.length) return this.#times({});
    const start = timed.reduce((first, it) => Math.min(first, it.start), Infinity);
    return { start, end: timed.reduce((last, it) => Math.max(last, it.end), start) };
  }

  /** `pauses` are all the waits for a rate limit that are under way. */
  #throttle(pauses) {
    for (const [id, item] of this.#throttled) {
      if (pauses.some((it) => it.id === id)) continue;
      this.#change(item, { end: this.now });
      this.#throttled.delete(id);
    }
    for (const it of pauses.filter(({ id }) => !this.#throttled.has(id))) {
      const mark = { kind: "mark", type: "pause", text: pause(it) };
      this.#throttled.set(it.id, this.#add(this.#nearest(it.source), mark));
    }
  }

  #close(agent) {
    // A run that fails cuts short whatever else was at work, and that has not failed itself.
    const cut = this.status === "failed" ? "unfinished" : this.status;
    for (const item of agent.items.filter((it) => !it.end || it.status === "paused")) {
      const status = { running: cut, paused: "stopped" }[item.status] ?? "not_run";
      if (item.kind === "agent") this.#close(item);
      const times = ["call", "reply"].includes(item.kind) ? this.#times({}) : { end: this.now };
      // A background run goes on after the run that started it.
      if (!item.child?.id) this.#change(item, { ...times, status });
    }
  }

  #nearest(source) {
    return this.#agents.has(source) ? source : this.#nearest(source.replace(/\/?[^/]*$/, ""));
  }

  #agent(source) {
    if (!this.#agents.has(source)) {
      const outer = source.slice(0, Math.max(0, source.lastIndexOf("/")));
      const agent = { kind: "agent", source, status: "running", items: [] };
      this.#agents.set(source, this.#add(this.#agents.has(outer) ? outer : "", agent));
      this.#everyAgent.push(this.#agents.get(source));
    }
    return this.#agents.get(source);
  }

  #reply({ message_id, source }) {
    if (!this.#replies.has(message_id)) {
      this.#replies.set(message_id, this.#add(source, { kind: "reply", text: "", reasoning: "" }));
    }
    return this.#replies.get(message_id);
  }

  #stream(event, field) {
    const reply = this.#reply(event);
    this.#change(reply, { [field]: reply[field] + event.text });
  }

  #call({ key, name }, source, input) {
    if (!this.calls.has(key))
      this.calls.set(key, this.#add(source, { kind: "call", key, name, input, status: "queued" }));
    return this.calls.get(key);
  }

  #mark(source, type, text) {
    this.#add(source, { kind: "mark", type, text, end: this.now });
  }

  #add(source, fields) {
    const parent = this.#agent(source);
    const item = {
      number: this.#count++,
      version: 0,
      start: this.now,
      afterStep: this.steps,
      parent,
      ...fields,
    };
    parent.items.push(item);
    this.#change(parent);
    return item;
  }

  #change(item, changes) {
    if (item) Object.assign(item, changes);
    for (let each = item; each; each = each.parent) each.version++;
  }
}

/** Follows a run. However fast its events come, the page is drawn ten times a second at most. */
export function useRecord(id) {
  const [record] = useState(() => new RunRecord());
  const [, draw] = useState(0);
  const [connection, setConnection] = useState("");
  useEffect(() => {
    const leaving = new AbortController();
    let timer = null;
    function onEvent(event) {
      record.feed(event);
      timer ??= setTimeout(() => {
        timer = null;
        draw((it) => it + 1);
      }, DRAW_EVERY);
    }
    watch(id, { signal: leaving.signal, onEvent, onError: setConnection });
    return () => leaving.abort();
  }, [id]);
  return { record, connection };
}
