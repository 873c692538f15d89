// A chat on the AI SDK's `useChat`.
import { Chat as Client, useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasOutputs,
} from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { Answer, Approval, Aside, Call, Chat, File, RECONNECTING, Refusal, Text } from "./chat.jsx";
import { agentName, chatId, fetchOrRefuse, gateway, onComingBack, pretty } from "./chat.jsx";

const api = `${gateway}/ai-sdk/${agentName}`;
const statusOf = (message) => message?.metadata?.belay?.status;
const hasAnswers = ({ messages }) =>
  statusOf(messages.at(-1)) === "waiting" && (hasApprovals({ messages }) || hasOutputs({ messages }));
const isUnsent = (messages) => messages.at(-1)?.role === "user" || hasAnswers({ messages });
const pause = () => new Promise((done) => setTimeout(done, 1000));

const chat = new Client({
  id: chatId,
  // With `replay`, a reply that ends while the page reconnects is still shown whole.
  transport: new DefaultChatTransport({ api: `${api}?replay=true`, fetch: fetchOrRefuse }),
});
let newest = null;

/** The gateway's conversation is the truth. A reply that is under way is then followed. */
async function load() {
  chat.messages = await (await fetchOrRefuse(`${api}/${chatId}/messages`)).json();
  chat.clearError();
  if (statusOf(chat.lastMessage) === "running") await chat.resumeStream();
}

/**
 * Makes a request until the gateway has it, and follows its reply to the end over any number of
 * connections. The gateway knows a repeat by its message's id. False if the gateway refused.
 */
async function follow(request, report) {
  const own = (newest = {});
  await chat.stop();
  for (let step = request; ; await pause()) {
    if (newest !== own) return true;
    const failure = await step().then(() => chat.error, (error) => error);
    if (newest !== own) return true;
    if (failure instanceof Refusal) {
      report(failure.message);
      // Left in the list, a refused message would be sent again with the next one.
      if (step !== load) follow(load, () => {});
      return false;
    }
    const status = statusOf(chat.lastMessage);
    const isCutOff = status === "running" || (failure && status !== "failed");
    if (!isCutOff && !isUnsent(chat.messages)) {
      report(failure?.message ?? "");
      return true;
    }
    step = step !== load && isUnsent(chat.messages) ? () => chat.sendMessage() : load;
    report(RECONNECTING);
  }
}

function Part({ part, role, isOpen, answer }) {
  const { type, text, data, toolCallId, approval, input, output, errorText, state } = part;
  if (type === "text") return <Text role={role} text={text} />;
  if (type === "reasoning") return <Aside title="Reasoning" text={text} />;
  if (type === "data-agent") return <Aside title={data.source} text={data.text} />;
  if (type === "data-output") return <Call name="Output" input={JSON.stringify(data, null, 2)} />;
  if (type === "file") return <File name={part.filename ?? part.providerMetadata?.belay.name ?? "the file"} url={part.url} />;
  if (!toolCallId) return null;
  const name = type.slice("tool-".length);
  const result = errorText ?? (typeof output === "string" ? output : JSON.stringify(output, null, 2));
  // The SDK reads JSON with `JSON.parse`, which rounds long numbers. The gateway sends the text too.
  const shown = pretty(approval?.descriptor?.input ?? JSON.stringify(name === "question" ? input.reason : input));
  return (
    <Call name={name} input={shown} output={result}>
      {approval && (
        <Approval isOpen={isOpen} approved={approval.approved} answer={(approved) => answer(chat.addToolApprovalResponse({ id: approval.id, approved }))} />
      )}
      {isOpen && name === "question" && state === "input-available" && (
        <Answer answer={(text) => answer(chat.addToolOutput({ tool: name, toolCallId, output: text }))} />
      )}
    </Call>
  );
}

function Page() {
  const { messages, status } = useChat({ chat });
  const [problem, report] = useState("");
  useEffect(() => {
    follow(load, report);
    onComingBack(() => chat.status === "ready" && !isUnsent(chat.messages) && follow(load, report));
  }, []);
  const last = messages.at(-1);
  async function send(text, files) {
    report("");
    const parts = [...files.map((it) => ({ type: "file", ...it })), ...(text.trim() ? [{ type: "text", text }] : [])];
    return follow(() => chat.sendMessage({ parts }), report);
  }
  async function answer(noted) {
    await noted;
    if (hasAnswers(chat)) follow(() => chat.sendMessage(), report);
  }
  // The SDK's own `stop()` only disconnects, and the agent would go on.
  const stop = () =>
    fetchOrRefuse(`${api}/${chatId}/stop`, { method: "POST" }).then(
      () => statusOf(chat.lastMessage) === "waiting" && follow(load, report),
      () => report("The stop did not reach the gateway. Press Stop again."),
    );
  const isOpen = ["running", "waiting"].includes(statusOf(last)) || last?.role === "user";
  const shown = status === "streaming" && problem === RECONNECTING ? "" : problem;
  return (
    <Chat problem={shown} isOpen={isOpen} isSending={isUnsent(messages)} send={send} stop={stop}>
      {messages.flatMap((message) =>
        message.parts.map((part, place) => (
          <Part key={`${message.id} ${place}`} part={part} role={message.role} answer={answer}
            isOpen={message === last && statusOf(last) === "waiting"} />
        )),
      )}
    </Chat>
  );
}

createRoot(document.getElementById("chat")).render(<Page />);
