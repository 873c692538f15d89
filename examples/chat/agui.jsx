// A chat on AG-UI's own client.
import { createRoot } from "react-dom/client";
import { BelayAgent } from "./belay-agent.js";
import { Answer, Approval, Aside, Call, Chat, File, RECONNECTING, Refusal, Text } from "./chat.jsx";
import { agentName, chatId, fetchOrRefuse, gateway, onComingBack, pretty } from "./chat.jsx";

const agent = new BelayAgent({ url: `${gateway}/agui/${agentName}`, threadId: chatId, fetch: fetchOrRefuse });
const root = createRoot(document.getElementById("chat"));

/** `phase` is "sending", then "streaming", then "ended". `asked` holds the questions that are open. */
const page = { phase: "ended", problem: "", asked: [], answers: new Map(), request: null };
/** The id of the question about each call that has asked for approval. */
const approvals = new Map();

function update(changes) {
  Object.assign(page, changes);
  root.render(<Page />);
}

agent.subscribe({
  onMessagesChanged: () => update({}),
  onRunStartedEvent: () => update({ phase: "streaming", problem: page.problem === RECONNECTING ? "" : page.problem }),
  onRunFinishedEvent({ event }) {
    const asked = event.outcome?.interrupts ?? [];
    for (const it of asked) if (it.reason === "tool_call") approvals.set(it.toolCallId, it.id);
    update({ phase: "ended", asked });
  },
  onRunErrorEvent: ({ event }) =>
    event.code === "unavailable" ? undefined : update({ phase: "ended", problem: event.message }),
});

/**
 * Sends a request until the gateway has it, and follows its reply to the end over any number of
 * connections. With no request, it only follows. False if the gateway refused.
 */
async function follow(parameters) {
  // The same run id makes a repeat a retry. A new one would ask for a new reply.
  const request = { runId: crypto.randomUUID(), ...parameters };
  update({ request });
  await agent.detachActiveRun();
  update({ phase: parameters ? "sending" : "streaming", asked: [] });
  while (page.request === request) {
    agent.pendingInterrupts = [];
    try {
      await (page.phase === "sending" ? agent.runAgent(request) : agent.connectAgent());
    } catch (error) {
      if (error instanceof Refusal) {
        update({ phase: "ended", problem: error.message });
        return false;
      }
    }
    if (page.request !== request || page.phase === "ended") break;
    update({ problem: RECONNECTING });
    await new Promise((done) => setTimeout(done, 1000));
  }
  return true;
}

async function send(text, files) {
  const attached = files.map(({ filename, mediaType, url }) => ({
    type: mediaType.startsWith("image/") ? "image" : "document",
    source: { type: "data", mimeType: mediaType, value: url.split(",")[1] },
    metadata: { filename },
  }));
  const content = files.length ? [...attached, ...(text.trim() ? [{ type: "text", text }] : [])] : text;
  const id = crypto.randomUUID();
  // The reply that is streaming would overwrite the list, so the page lets go of it first.
  forgetUnsentAnswers();
  update({ request: null, phase: "sending", problem: "" });
  await agent.detachActiveRun();
  agent.addMessage({ id, role: "user", content });
  if (await follow({})) return true;
  // Left in the list, it would be sent again with the next message.
  agent.setMessages(agent.messages.filter((it) => it.id !== id));
  follow();
  return false;
}

/** AG-UI takes the answers to all open questions together, so each is kept until the last. */
async function answer(id, payload) {
  update({ answers: page.answers.set(id, payload), problem: "" });
  if (!page.asked.every((it) => page.answers.has(it.id))) return;
  const resume = page.asked.map((it) => ({ interruptId: it.id, status: "resolved", payload: page.answers.get(it.id) }));
  if (await follow({ resume })) return;
  for (const it of resume) page.answers.delete(it.interruptId);
  follow();
}

function forgetUnsentAnswers() {
  for (const { id } of page.asked) page.answers.delete(id);
}

async function stop() {
  forgetUnsentAnswers();
  try {
    if (!(await agent.abortRun()).ok) throw new Error();
    if (page.phase === "ended") follow();
  } catch {
    update({ problem: "The stop did not reach the gateway. Press Stop again." });
  }
}

function Message({ message: { role, content, toolCalls = [], subagentRunId, activityType } }) {
  if (activityType === "file") return <File {...content} />;
  if (role === "reasoning") return <Aside title="Reasoning" text={content} />;
  if (role === "tool") return null;
  const text = Array.isArray(content) ? content.map((it) => it.text ?? `(${it.type})`).join("\n") : content;
  return (
    <>
      {subagentRunId ? <Aside title="A sub-agent" text={text} /> : <Text role={role} text={text} />}
      {toolCalls.map(({ id, function: call }) => {
        const asked = approvals.get(id);
        const output = agent.messages.find((it) => it.toolCallId === id)?.content;
        return (
          <Call key={id} name={call.name} input={pretty(call.arguments)} output={output}>
            {asked && (
              <Approval isOpen={page.asked.some((it) => it.id === asked)} approved={page.answers.get(asked)} answer={(yes) => answer(asked, yes)} />
            )}
          </Call>
        );
      })}
    </>
  );
}

function Page() {
  const questions = page.asked.filter((it) => it.reason !== "tool_call" && !page.answers.has(it.id));
  const isOpen = page.phase !== "ended" || page.asked.length > 0;
  return (
    <Chat problem={page.problem} isOpen={isOpen} isSending={page.phase === "sending"} send={send} stop={stop}>
      {agent.messages.map((it) => <Message key={it.id} message={it} />)}
      {questions.map(({ id, message, metadata }) => (
        <Call key={id} name="A question" input={metadata.belay.reason?.message ?? message}>
          <Answer answer={(text) => answer(id, text)} />
        </Call>
      ))}
    </Chat>
  );
}

follow();
onComingBack(() => page.phase === "ended" && follow());
