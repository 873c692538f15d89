// Drives the real clients. Each line of stdin is a command, and each line of stdout a reply.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import { AISDKChat, AssistantChatTransport } from "@assistant-ui/ai-sdk";
import { AuiConfig, createAssistantClient } from "@assistant-ui/store/client";
import { flushTapSync } from "@assistant-ui/tap";
import { CopilotKitCore } from "@copilotkit/core";
import { z } from "zod";
import { BelayAgent } from "./belay-agent.js";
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

/** CopilotKit's core, called as its `CopilotChat` component calls it. */
class CopilotKit extends AgUi {
  load() {
    this.client = new BelayAgent({ url: this.base(), threadId: this.id, agentId: "default" });
    this.core = new CopilotKitCore({
      agents__unsafe_dev_only: { default: this.client },
      tools: [{ name: "locate", description: LOCATE.description, parameters: z.object({}), handler: async () => "Oslo" }],
    });
    this.core.subscribe({ onError: ({ error }) => void this.problems.push(String(error)) });
    this.client.subscribe({
      onEvent: ({ event }) => void this.events.push(event),
      onMessagesChanged: () => this.changed(),
    });
    this.track(this.core.connectAgent({ agent: this.client }));
  }

  reconnect({ resume } = {}) {
    this.track(this.core.runAgent({ agent: this.client, resume }));
  }

  stop() {
    this.core.stopAgent({ agent: this.client });
  }

  close() {
    return this.client.detachActiveRun();
  }
}

/** assistant-ui's runtime, called as its composer and its action bar call it. */
class AssistantUi extends Page {
  async load({ query }) {
    const api = `${this.url}/ai-sdk/${this.agent}`;
    const chat = `${api}/${encodeURIComponent(this.id)}`;
    const threads = AISDKChat({
      id: this.id,
      messages: await (await fetch(`${chat}/messages`)).json(),
      transport: new AssistantChatTransport({ api: api + query }),
      sendAutomaticallyWhen: hasApprovals,
      onError: (error) => this.problems.push(String(error)),
      onFinish: async ({ isAbort }) => {
        if (isAbort) await fetch(`${chat}/stop`, { method: "POST" });
        this.finished?.();
      },
    });
    const handle = createAssistantClient(AuiConfig({ threads }));
    handle.subscribe(() => this.changed());
    this.aui = handle.getClient();
    if (this.messages().at(-1)?.metadata?.belay?.status === "running")
      this.act(() => this.chat().resumeStream());
  }

  chat() {
    return this.aui.thread.getState().extras.chat;
  }

  messages() {
    return this.chat().messages;
  }

  act(...steps) {
    this.track(new Promise((done) => (this.finished = done)));
    steps.forEach((step) => flushTapSync(step));
  }

  last() {
    return this.aui.thread.message({ index: this.aui.thread.getState().messages.length - 1 });
  }

  send({ text }) {
    this.act(
      () => this.aui.composer.setText(text),
      () => this.aui.composer.send(),
    );
  }

  edit({ place, text }) {
    const composer = () => this.aui.thread.message({ index: place }).composer();
    this.act(
      () => composer().beginEdit(),
      () => composer().setText(text),
      () => composer().send(),
    );
  }

  regenerate() {
    this.act(() => this.last().reload());
  }

  approve({ yes }) {
    const index = this.last().getState().parts.findIndex((it) => it.approval);
    this.act(() => this.last().part({ index }).respondToToolApproval({ approved: yes }));
  }

  async stop() {
    // Its Stop button shows only while it reads a stream.
    while (!this.aui.thread.getState().isRunning) await new Promise((done) => setTimeout(done, 10));
    this.aui.thread.cancelRun();
  }

  close() {}

  async settled() {
    await this.idle;
    while (this.aui.thread.getState().isRunning) await new Promise((done) => setTimeout(done, 10));
    return { messages: this.messages(), problems: this.problems };
  }
}

const CLIENTS = { agui: AgUi, "ai-sdk": AiSdk, copilotkit: CopilotKit, "assistant-ui": AssistantUi };
const pages = new Map();
// The clients only warn of much that is wrong with a stream.
console.warn = (...words) => pages.forEach((page) => page.problems.push(words.join(" ")));
console.log = console.info = console.error;
createInterface({ input: process.stdin }).on("line", async (line) => {
  const { page, request, command, ...fields } = JSON.parse(line);
  const reply = { request };
  try {
    if (command === "forget") pages.clear();
    if (command === "load") pages.set(page, new CLIENTS[fields.protocol](fields));
    reply.value = await pages.get(page)?.[command](fields);
  } catch (error) {
    reply.error = error.stack;
  }
  process.stdout.write(`${JSON.stringify(reply)}\n`);
});
