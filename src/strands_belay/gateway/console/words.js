// How numbers, times and Belay's own names are put into words.

export const count = (number, thing) =>
  `${number.toLocaleString()} ${thing}${number === 1 ? "" : "s"}`;

const DOLLARS = new Intl.NumberFormat("en-US", {
  style: "currency",
  currency: "USD",
  maximumFractionDigits: 8,
});
export const dollars = (amount) => DOLLARS.format(amount);

/** An amount in one of a budget's units. */
export const amount = (unit, value) =>
  unit === "cost" ? dollars(value) : count(value, unit.slice(0, -1));

/** The operator's ids and names start with a digest of their owner, which is no use to a reader. */
export const plain = (text) => text.replace(/belay-owner:[0-9a-f]{24}:/g, "");

export const hasEnded = (status) =>
  ["completed", "stopped", "timed_out", "failed"].includes(status);

export const by = (name) => (name ? ` by ${name === "operator" ? "the operator" : name}` : "");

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
  if (kind === "budget" && name === "allowance") return "The owner's allowance has run out";
  if (kind === "budget") return "The budget has run out";
  if (kind === "unknown_outcome") return `Did the call of ${name} take effect?`;
  if (kind === "changed_course") return `Is this call of ${name} one that was already made?`;
  if (kind === "client_tool") return `The caller is to run ${name}`;
  if (tool) return `Allow the call of ${tool.name}?`;
  return name.startsWith("strands:") ? "The agent asks for approval" : `The agent asks: ${name}`;
}

/** What became of a question, by its row in a run's record. */
export function outcome({ question, answer, answeredBy, end }) {
  if (answer === undefined) return end ? "Not answered: the run ended first" : "Waiting for an answer";
  const given = (typeof answer === "string" ? answer : JSON.stringify(answer)).slice(0, 200);
  // An answer that comes after the expiry is refused, so this one is the default.
  if (!answeredBy && question.expires_at && end >= Date.parse(question.expires_at))
    return `Nobody answered in time, so it got its default: ${given}`;
  const verb = question.kind === "interrupt" && { yes: "Approved", no: "Denied" }[answer];
  return typeof verb === "string" ? verb + by(answeredBy) : `Answered${by(answeredBy)}: ${given}`;
}

export function pause({ kind, name, until }) {
  const what = {
    timer: "Sleeping",
    activity: `Waiting for ${name} on another worker`,
    rate_limit: `Waiting for its turn at the model ${name}, under a rate limit`,
  }[kind];
  return `${what ?? "Waiting for a share of its pipeline's budget"}${until ? ` until ${time(until)}` : ""}.`;
}
