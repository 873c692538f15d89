// Reads what events do not carry out of Strands messages: the prompt, and tools' results.

import { el, pretty } from "./dom.js";

export const said = (who, text) =>
  el("div.said", {}, el("span.label", {}, who), el("p.text", { dir: "auto" }, text));

/** The run's prompt, after whatever was said in earlier turns. */
export function promptOf(messages, steers) {
  const spoken = messages
    .filter(({ content }) => !content.some((block) => block.toolResult))
    .map(({ role, content }) => ({
      role,
      text: textOf(content.filter((block) => !steers.has(block.text))),
    }))
    .filter(({ text }) => text);
  const index = spoken.findLastIndex(({ role }) => role === "user");
  if (index < 0) return [];
  const earlier = spoken
    .slice(0, index)
    .map(({ role, text }) => (role === "user" ? said("Prompt", text) : el("p.text", { dir: "auto" }, text)));
  const summary = el("summary", {}, `${index} earlier ${index === 1 ? "message" : "messages"}`);
  const history = el("details.aside", {}, summary, el("div.flow", {}, ...earlier));
  return [...(index ? [history] : []), said("Prompt", spoken[index].text)];
}

export function resultOf(messages, toolUseId) {
  const blocks = messages.flatMap(({ content }) => content);
  const block = blocks.findLast(({ toolResult }) => toolResult?.toolUseId === toolUseId);
  return block && textOf(block.toolResult.content);
}

function textOf(blocks) {
  return blocks
    .filter((block) => !block.toolUse && !block.reasoningContent && !block.cachePoint)
    .map((block) => block.text ?? ("json" in block ? pretty(block.json) : `[${Object.keys(block)[0]}]`))
    .join("\n");
}
