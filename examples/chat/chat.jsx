// What the two pages share: their address, and all that they draw. It knows neither protocol.
import { useState } from "react";

const query = new URLSearchParams(location.search);
export const gateway = query.get("gateway") ?? "http://localhost:8000";
export const agentName = query.get("agent") ?? "researcher";
// The chat's id is in the address, so a reload finds the same conversation.
if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
export const chatId = location.hash.slice(1);
addEventListener("hashchange", () => location.reload());

/** The gateway refuses a message from a tab that lacks another tab's turns, so a tab catches up. */
export const onComingBack = (catchUp) =>
  document.addEventListener("visibilitychange", () => document.hidden || catchUp());

export const RECONNECTING = "The gateway is not answering. Trying again…";

/** The gateway will not take this request, so there is no use in sending it again. */
export class Refusal extends Error {}

export async function fetchOrRefuse(...request) {
  const response = await fetch(...request);
  if (response.ok) return response;
  const { message = response.statusText } = await response.json().catch(() => ({}));
  const mayPass = response.status >= 500 || [408, 429].includes(response.status);
  throw mayPass ? new Error(message) : new Refusal(message);
}

/** Indented JSON, in which a long number keeps every digit. */
export function pretty(json) {
  const exactly = (_, value, { source } = {}) =>
    typeof value === "number" && source ? JSON.rawJSON(source) : value;
  try {
    return JSON.stringify(JSON.parse(json, exactly), null, 2);
  } catch {
    return json;
  }
}

const dataUrlOf = (file) =>
  new Promise((done, failed) => {
    const reader = Object.assign(new FileReader(), { onload: () => done(reader.result), onerror: failed });
    reader.readAsDataURL(file);
  });

/**
 * `send(text, files)` resolves to false if the gateway refused the message, which then goes back
 * into the box. `isSending` means that an earlier message has not reached the gateway yet.
 */
export function Chat({ children, problem, isOpen, isSending, send, stop }) {
  const [text, setText] = useState("");
  async function submit(event) {
    event.preventDefault();
    const chosen = [...event.target.elements.files.files];
    if (isSending || !(text.trim() || chosen.length)) return;
    setText("");
    event.target.elements.files.value = "";
    const read = async (file) => ({ filename: file.name, mediaType: file.type, url: await dataUrlOf(file) });
    if (!(await send(text, await Promise.all(chosen.map(read))))) setText((typed) => text + typed);
  }
  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  return (
    <main>
      <header>
        <h1>{agentName}</h1>
        <button onClick={() => (location.hash = crypto.randomUUID())}>New chat</button>
      </header>
      <div className="log"><ol>{children}</ol></div>
      <p role="alert">{problem}</p>
      <form onSubmit={submit}>
        <textarea aria-label="Message" placeholder="Message" rows="2" value={text} onChange={(event) => setText(event.target.value)} onKeyDown={onKeyDown} />
        <input type="file" name="files" aria-label="Attach files" multiple />
        <button type="button" disabled={!isOpen} onClick={stop}>Stop</button>
        <button disabled={isSending}>Send</button>
      </form>
    </main>
  );
}

export const Text = ({ role, text }) => text && <li className={role} dir="auto">{text}</li>;

/** A sub-agent's words are folded, since the agent's own answer often repeats them. */
export const Aside = ({ title, text }) =>
  text && <li><details><summary>{title}</summary>{text}</details></li>;

export const Call = ({ name, input, output, children }) => (
  <li className="call">
    <strong>{name}</strong>
    <pre>{input}</pre>
    {children}
    {output && <details><summary>Result</summary><pre>{output}</pre></details>}
  </li>
);

/**
 * The row stays once it is answered, so that no other call's button slides under the pointer. The
 * next call can still appear there, so the second click of a double click counts for nothing.
 */
export const Approval = ({ isOpen, approved, answer }) => (
  <div className="choices">
    {approved !== undefined ? (
      approved ? "Approved" : "Denied"
    ) : isOpen ? (
      <>
        <button onClick={({ detail }) => detail < 2 && answer(true)}>Approve</button>
        <button onClick={({ detail }) => detail < 2 && answer(false)}>Deny</button>
      </>
    ) : (
      "Not answered"
    )}
  </div>
);

export const Answer = ({ answer }) => (
  <form action={(form) => answer(form.get("answer"))}>
    <input name="answer" aria-label="Answer" required />
    <button>Answer</button>
  </form>
);

/** The gateway refuses a link from another site, so the page fetches its files itself. */
export function File({ name, url }) {
  const [problem, setProblem] = useState("");
  async function download() {
    const bytes = await (await fetchOrRefuse(url)).arrayBuffer();
    const href = URL.createObjectURL(new Blob([bytes]));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  if (!url.startsWith(`${gateway}/`) && !url.startsWith("data:"))
    return <li><a href={url} target="_blank" rel="noreferrer">{name}</a></li>;
  return (
    <li>
      <button onClick={() => download().catch((error) => setProblem(error.message))}>Download {name}</button> {problem}
    </li>
  );
}
