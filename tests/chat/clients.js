// Drives the real clients. Each line of stdin is a command, and each line of stdout a reply.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasOutputs,
} from "ai";

const LOCATE = { description: "Locate.", schema: { type: "object", properties: {} } };

class Page {
  calls = [];
  problems = [];
  idle = Promise.resolve();
  waiters = [];

  constructor({ url, agent, chat }) {
    Object.assign(this, { url, agent, id: chat });
  }

  changed() {
    this.waiters = this.waiters.filter(([text, done]) => !(this.shows(text) && done()));
  }

  shows(text) {
    return JSON.stringify(this.messages()).includes(text);
  }

  until({ text }) {
    return new Promise((done) => {
      this.waiters.push([text, () => (done(), true)]);
      this.changed();
    });
  }

  track(work) {
    this.idle = work.catch((error) => this.problems.push(String(error)));
  }

  async stop() {
    const response = await fetch(`${this.base()}/${encodeURIComponent(this.id)}/stop`, {
      method: "POST",
    });
    return response.json();
  }

  move({ url }) {
    this.url = url;
    this.problems = [];
  }
}

class Chat extends AbstractChat {}

class AiSdk extends Page {
  base() {
    return `${this.url}/ai-sdk/${this.agent}`;
  }

  async load() {
    const messages = await (
      await fetch(`${this.base()}/${encodeURIComponent(this.id)}/messages`)
    ).json();
    const page = this;
    const state = {
      status: "ready",
      messages,
      snapshot: structuredClone,
      popMessage: () => state.messages.pop(),
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      replaceMessage(index, message) {
        state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
        page.changed();
      },
    };
    this.chat = new Chat({
      id: this.id,
      state,
      transport: new DefaultChatTransport({
        api: "",
        body: {
          tools: { locate: { description: LOCATE.description, inputSchema: LOCATE.schema } },
        },
        fetch: (path, options) =>
          fetch(this.base() + path + (options.method === "GET" ? this.query : ""), options),
      }),
      sendAutomaticallyWhen: (it) => hasApprovals(it) || hasOutputs(it),
      onToolCall: ({ toolCall }) => void this.calls.push(toolCall),
      onError: (error) => this.problems.push(String(error)),
      onFinish: () => this.finished?.(),
    });
    this.query = "";
    this.track(this.chat.resumeStream());
  }

  messages() {
    return this.chat.messages;
  }

  send({ text, image }) {
    const files = image && [
      { type: "file", mediaType: "image/png", url: `data:image/png;base64,${image}` },
    ];
    this.track(this.chat.sendMessage({ text, files }));
  }

  edit({ place, text }) {
    this.track(this.chat.sendMessage({ text, messageId: this.messages()[place].id }));
  }

  regenerate() {
    this.track(this.chat.regenerate());
  }

  reconnect() {
    this.query = "?replay=true";
    this.track(this.chat.resumeStream());
  }

  close() {
    return this.chat.stop();
  }

  automatically(act) {
    this.track(new Promise((done) => (this.finished = done)));
    act();
  }

  approve({ yes }) {
    const asked = this.messages()
      .at(-1)
      .parts.filter((part) => part.state === "approval-requested");
    this.automatically(() =>
      asked.forEach((it) =>
        this.chat.addToolApprovalResponse({ id: it.approval.id, approved: yes }),
      ),
    );
  }

  answer({ value }) {
    const { toolName, toolCallId } = this.calls.at(-1);
    this.automatically(() =>
      this.chat.addToolOutput({ tool: toolName, toolCallId, output: value }),
    );
  }

  async settled() {
    await this.idle;
    const ending = this.messages().at(-1)?.metadata?.belay.status;
    return { messages: this.messages(), problems: this.problems, calls: this.calls, ending };
  }
}

class AgUi extends Page {
  events = [];

  base() {
    return `${this.url}/agui/${this.agent}`;
  }

  load() {
    this.client = new HttpAgent({
      url: "",
      threadId: this.id,
      fetch: (_, options) => fetch(this.base(), options),
    });
    this.client.subscribe({
      onEvent: ({ event }) => void this.events.push(event),
      onMessagesChanged: () => this.changed(),
    });
    this.reconnect();
  }

  messages() {
    return this.client.messages;
  }

  reconnect(options) {
    const tools = [{ name: "locate", description: LOCATE.description, parameters: LOCATE.schema }];
    this.track(this.client.runAgent({ tools, ...options }));
  }

  send({ text, image, state }) {
    const source = { type: "data", mimeType: "image/png", value: image };
    const content = image
      ? [
          { type: "image", source },
          { type: "text", text },
        ]
      : text;
    if (state) this.client.setState(state);
    this.client.addMessage({ id: crypto.randomUUID(), role: "user", content });
    this.reconnect();
  }

  edit({ place, text }) {
    this.client.setMessages([
      ...this.messages().slice(0, place),
      { ...this.messages()[place], content: text },
    ]);
    this.reconnect();
  }

  regenerate() {
    this.client.setMessages(
      this.messages().slice(0, this.messages().findLastIndex((it) => it.role === "user") + 1),
    );
    this.reconnect({ forwardedProps: { regenerate: true } });
  }

  close() {
    this.client.abortRun();
  }

  resume(entry) {
    this.reconnect({
      resume: this.client.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...entry })),
    });
  }

  approve({ yes }) {
    this.resume({ status: "resolved", payload: { approved: yes } });
  }

  cancel() {
    this.resume({ status: "cancelled" });
  }

  answer({ value }) {
    if (this.client.pendingInterrupts.length)
      return this.resume({ status: "resolved", payload: value });
    const [toolCallId] = this.events.at(-1).outcome.pendingToolCallIds;
    this.client.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: value });
    this.reconnect();
  }

  async settled() {
    await this.idle;
    const { type, outcome } = this.events.at(-1) ?? {};
    const waits = outcome?.type === "interrupt" || outcome?.pendingToolCallIds;
    const ending =
      type === "RUN_ERROR"
        ? "failed"
        : waits
          ? "waiting"
          : outcome?.type === "cancelled"
            ? "stopped"
            : "completed";
    return {
      messages: this.messages(),
      problems: this.problems,
      events: this.events,
      state: this.client.state,
      ending,
    };
  }
}

const pages = new Map();
// The clients only warn of much that is wrong with a stream.
console.warn = (...words) => pages.forEach((page) => page.problems.push(words.join(" ")));
for await (const line of createInterface({ input: process.stdin })) {
  const { page, command, ...fields } = JSON.parse(line);
  if (command === "load") pages.set(page, new (fields.protocol === "agui" ? AgUi : AiSdk)(fields));
  const value = await pages.get(page)[command](fields);
  process.stdout.write(JSON.stringify(value ?? null) + "\n");
}
