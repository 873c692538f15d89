// Folds a run's events into a tree of things that happened, each with its start and its end.

import { watch } from "./api.js";
import { useEffect, useState } from "./view.js";
import { CAUSES, pause } from "./words.js";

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
  #agents = new Map([["", this.root]]);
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
      this.#change(reply, { end: this.now, step: event.step, usage: { total_tokens, cost } });
      Object.assign(this, { usage: event.usage, steps: event.step });
      reply.parent.idleSince = this.now;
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
    },
    tool_started: ({ tool, source, input }) =>
      this.#change(this.#call(tool, source, input), {
        status: "running",
        start: this.now,
        end: null,
      }),
    tool_progress: ({ tool: { key, message, done, total } }) =>
      this.#change(this.calls.get(key), { message, done, total }),
    // A call that is not known here was begun by the run that this one resumes, and is shown there.
    tool_finished: ({ tool, output, clipped }) =>
      this.#endCall(tool.key, { status: tool.status, output, clipped }),
    tool_skipped: ({ tool, output, clipped }) =>
      this.#endCall(tool.key, {
        status: tool.status === "error" ? "not_run" : tool.status,
        output,
        clipped,
      }),
    waiting: ({ interrupts }) => {
      for (const question of interrupts.filter(({ id }) => !this.#questions.has(id))) {
        const tool = this.calls.get(question.call);
        this.#questions.set(
          question.id,
          this.#add(question.source, { kind: "question", question, tool }),
        );
        this.#change(tool, { status: "waiting" });
      }
      this.status = "waiting";
      this.asked++;
    },
    answered: ({ input }) => {
      for (const [id, answer] of Object.entries(input)) {
        const item = this.#questions.get(id);
        this.#change(item, { answer, end: this.now });
        this.#questions.delete(id);
        for (let agent = item?.parent; agent; agent = agent.parent) agent.idleSince = this.now;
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
    steered: ({ text }) => this.#add("", { kind: "steer", text, end: this.now }),
    file: ({ file, source }) => this.#add(source, { kind: "file", file, end: this.now }),
    child_started: ({ child, source }) =>
      this.#change(this.#agent(source), { child, status: child.status }),
    child_finished: ({ child, source }) => {
      const agent = this.#agent(source);
      this.#change(agent, { child, status: child.status, end: this.now });
      this.#agents.delete(source);
      agent.parent.idleSince = this.now;
    },
    stopping: ({ stop }) => {
      this.#mark("", "stop", [CAUSES[stop.cause], stop.reason].filter(Boolean).join(" "));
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
      `${question.source}/`.startsWith(`${source}/`),
    );
  }

  #close(agent) {
    for (const item of agent.items.filter((it) => !it.end || it.status === "paused")) {
      const ending =
        item.status === "running" ? this.status : item.status === "paused" ? "stopped" : "not_run";
      if (item.kind === "agent") this.#close(item);
      // A background run goes on after the run that started it.
      if (!item.child?.id) this.#change(item, { end: this.now, status: ending });
    }
  }

  #agent(source) {
    if (!this.#agents.has(source)) {
      const outer = source.slice(0, Math.max(0, source.lastIndexOf("/")));
      const agent = { kind: "agent", source, status: "running", items: [] };
      this.#agents.set(source, this.#add(this.#agents.has(outer) ? outer : "", agent));
    }
    return this.#agents.get(source);
  }

  #reply({ message_id, source }) {
    if (!this.#replies.has(message_id)) {
      // No event marks a model call's start, which follows whatever its agent last did.
      const agent = this.#agent(source);
      const start = agent.idleSince ?? agent.start ?? this.start;
      this.#replies.set(
        message_id,
        this.#add(source, { kind: "reply", text: "", reasoning: "", start }),
      );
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

  #endCall(key, changes) {
    const call = this.calls.get(key);
    this.#change(call, { ...changes, end: this.now });
    if (call) call.parent.idleSince = this.now;
  }

  #mark(source, type, text) {
    this.#add(source, { kind: "mark", type, text, end: this.now }).parent.idleSince = this.now;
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
