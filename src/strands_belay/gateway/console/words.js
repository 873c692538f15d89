// How numbers, times and Belay's own names are put into words.

export const count = (number, thing) =>
  `${number.toLocaleString()} ${thing}${number === 1 ? "" : "s"}`;

export const dollars = (amount) =>
  `$${amount >= 1 ? amount.toFixed(2) : Number(amount.toPrecision(2))}`;

export const time = (moment) => new Date(moment).toLocaleString();

export function duration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  const units = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
  ];
  const [unit, size] = units.find(([, size]) => milliseconds >= size);
  return `${Number((milliseconds / size).toFixed(1))} ${unit}`;
}

export function age(moment) {
  const minutes = Math.floor((Date.now() - new Date(moment)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60
    ? `${Math.floor(minutes / 60)} h ago`
    : new Date(moment).toLocaleDateString();
}

export const usage = ({ total_tokens, cost }) =>
  [count(total_tokens, "token"), cost ? dollars(cost) : null].filter(Boolean).join(" · ");

export const ATTENTION = { question: "needs an answer", unknown_calls: "unknown outcome" };

export const CAUSES = {
  request: "It was stopped on request.",
  cancel: "It was cancelled in Temporal.",
  terminate: "It was terminated in Temporal.",
  budget: "Its budget ran out.",
  superseded: "A newer turn took over.",
  deadline: "Its time ran out.",
  unanswered: "A question was not answered in time.",
};

export function questionTitle({ kind, name }, tool) {
  if (kind === "budget") return "The budget has run out";
  if (kind === "unknown_outcome") return `Did the call of ${name} take effect?`;
  if (kind === "changed_course") return `Is this call of ${name} one that was already made?`;
  if (kind === "client_tool") return `The caller is to run ${name}`;
  if (tool) return `Allow the call of ${tool.name}?`;
  return name.startsWith("strands:") ? "The agent asks for approval" : `The agent asks: ${name}`;
}

export function pause({ kind, name, until }) {
  const what = { timer: "Sleeping", activity: `Waiting for ${name} on another worker` }[kind];
  return `${what ?? "Waiting for a share of its pipeline's budget"}${until ? ` until ${time(until)}` : ""}.`;
}
