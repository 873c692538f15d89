// What an owner has spent of their allowance.

import { get, query } from "./api.js";
import { Problem, html, useLoaded } from "./view.js";
import { amount, time } from "./words.js";

export function Spending({ owner }) {
  const load = (signal) => get(`spend?${query({ owner })}`, signal);
  const { data, error } = useLoaded(load, [owner], 15_000);
  if (!data) return html`<${Problem} error=${error} />`;
  const { used, limit, per, resets_at, running, queued, running_limit } = data;
  const spent = ([unit, most]) => `${amount(unit, used[unit] ?? 0)} of ${amount(unit, most)}`;
  const facts = [
    used ? `Spent ${Object.entries(limit).map(spent).join(", ") || amount("cost", used.cost ?? 0)}${per ? ` this ${per}` : ""}` : "No allowance is set",
    used && resets_at && `starts afresh at ${time(resets_at)}`,
    running_limit && `${running} of ${running_limit} running, ${queued} queued`,
  ];
  return html`<p class="spending said"><strong><bdi>${data.owner}</bdi></strong> · ${facts.filter(Boolean).join(" · ")}</p>`;
}
