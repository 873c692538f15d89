// The page of one run.

import { get, post, query, request, runPath, save } from "./api.js";
import { Blocks, Markdown } from "./content.js";
import { Questions, waitingRuns } from "./questions.js";
import { useRecord } from "./record.js";
import { ResumeDialog, laterRuns, resume } from "./resuming.js";
import { useFollowing } from "./scrolling.js";
import { OtherRun, Timeline } from "./timeline.js";
import {
  Badge,
  Button,
  Composer,
  Data,
  Details,
  Labels,
  Page,
  Problem,
  RunLink,
  html,
  linkToConversation,
  useAction,
  useDraft,
  useEffect,
  useLoaded,
  useState,
  useSurroundings,
} from "./view.js";
import { CAUSES, by, count, duration, hasEnded, pause, plain, time, usage } from "./words.js";

export function Run({ id, settings }) {
  const { record, connection } = useRecord(id);
  const [dialog, setDialog] = useState(null);
  const action = useAction();
  const { me } = useSurroundings();
  // A long run's events take a while to read, so where it stands is asked for apart from them.
  // No event says that a queued run has begun, so that is asked again until there is news.
  const isUnderWay = record.status !== null;
  const latest = useLoaded((signal) => get(runPath(id), signal), [id], isUnderWay ? 0 : 2000);
  const first = latest.data;
  const isCaughtUp =
    first &&
    (record.result || (!hasEnded(first.status) && record.start && record.steps >= first.steps));
  const live = isCaughtUp && {
    status: record.status ?? first.status,
    steps: record.steps,
    usage: record.usage,
    ...record.result,
  };
  const state = first && { ...first, ...live };
  const isOver = state && hasEnded(state.status);
  const { data: origin, error } = useLoaded((signal) => get(`${runPath(id)}/origin`, signal), [id]);
  const later = useLoaded((signal) => (isOver ? laterRuns(id, signal) : null), [id, isOver], isOver ? 15_000 : 0);
  const hasChildren = !isOver && record.children.length > 0;
  const asking = useLoaded(
    async (signal) => (hasChildren ? (await waitingRuns({ parent: id }, { signal })).rows : []),
    [id, hasChildren],
    hasChildren ? 2000 : 0,
  );
  const isFollowing = Boolean(isCaughtUp) && state.status === "running";
  useFollowing(isFollowing);
  // The cards are at the top, and a reader who has followed the text is at the end.
  const asks = Boolean(isCaughtUp) && state.status === "waiting" && record.asks("");
  useEffect(() => void (asks && scrollY + innerHeight >= document.body.scrollHeight - 200 && scrollTo(0, 0)), [asks]);
  if (!state) return html`<${Page} title="Run"><${Problem} error=${latest.error} /><//>`;

  const isAgent = origin?.kind === "agent";
  const children = asking.data ?? [];
  const isLast = later.data?.resume === null;
  const canResume = isOver && state.status !== "completed" && isLast && origin && !origin.parent;
  const stop = (mode) => () =>
    post(`${runPath(id)}/stop`, { mode });
  const goOn = () => (state.stop?.cause === "budget" ? setDialog({}) : resume(id, {}));
  const isReplayable = me.operator;
  const download = async () =>
    save(`${plain(id)}.json`, await (isReplayable ? recording(id) : readings(id, origin, record)));
  // Stop and Resume each keep their place, so that a click meant for one never presses the other.
  const beside = html`
    <${Badge} role="status" status=${children.length && state.status === "running" ? "waiting" : state.status} />
    <div class="row actions">
      <${Button} class="danger" action=${action} work=${stop("now")} isOff=${isOver}>Stop<//>
      <${Button} class="primary" action=${action} work=${goOn} isOff=${!canResume}>Resume<//>
    </div>
  `;
  const waiting = [
    ...(!isOver && state.status === "waiting" ? [{ id, asked: isCaughtUp ? record.asked : 0 }] : []),
    ...children.map((child) => ({ ...child, isNamed: true })),
  ];
  const isPipeline = origin?.kind === "pipeline";
  return html`
    <${Page} title=${state.agent || "Run"} beside=${beside}>
      <div class="row">
        <${Button} action=${action} work=${download} isOff=${!isCaughtUp || !origin} title=${isReplayable ? "For `belay replay FILE app.py`" : undefined}>Export<//>
        ${isAgent && html`<${Button} action=${action} work=${() => setDialog({ step: state.steps })} isOff=${!isOver}>Fork…<//>`}
        ${isAgent && html`<${Button} action=${action} work=${stop("after_step")} isOff=${state.status !== "running"}>Stop after this step<//>`}
        ${settings?.workflows_url && html`<a class="button" target="_blank" rel="noreferrer" href=${`${settings.workflows_url}/${encodeURIComponent(origin?.workflow_id ?? id)}`}>Open in Temporal</a>`}
      </div>
      <${Facts} state=${state} origin=${origin} later=${later.data} started=${isPipeline && !isOver && record.children} end=${isOver ? (record.result ? record.now : first.updated_at) : null} />
      <${Questions} runs=${waiting} />
      <${Problem} error=${action.error ?? error ?? later.error} />
      <p class="notice" role="status">${connection}</p>
      ${isOver && html`<${Ending} state=${state} record=${record} />`}
      ${!isCaughtUp && !isOver && html`<p class="quiet">Reading its events… ${first.error} ${first.pauses.filter((it) => !it.id.startsWith("q")).map(pause)}</p>`}
      <h2>Timeline</h2>
      ${origin?.resumes && html`<${Earlier} id=${origin.resumes} upToStep=${origin.from_step} open />`}
      ${origin?.prompt && html`<div class="said prompt"><${Blocks} blocks=${origin.prompt} /></div>`}
      <${Timeline} id=${id} record=${record} isPipeline=${!isAgent} waiting=${children.map((it) => it.id)} onFork=${isOver && isAgent ? (step) => setDialog({ step }) : null} />
      ${isAgent && html`<${Writing} state=${state} isOver=${isOver} isLast=${isLast} />`}
      ${dialog && html`<${ResumeDialog} state=${state} origin=${origin} step=${dialog.step} onClose=${() => setDialog(null)} />`}
    <//>
  `;
}

/** The file that `belay replay` takes. It holds system prompts, so only the operator gets it. */
const recording = async (id) => (await request(`${runPath(id)}/export`)).blob();

/** All that the page can read of the run, with each sub-agent's whole conversation. */
async function readings(id, origin, { events }) {
  const said = async (source) => (await get(`${runPath(id)}/messages?${query({ source })}`)).messages;
  const all = { run: await get(runPath(id)), origin, events, messages: await said(""), agents: {} };
  for (const { child } of events.filter((it) => it.child && !it.child.id)) {
    all.agents[child.source] ??= await said(child.source);
  }
  return new Blob([JSON.stringify(all, null, 2)], { type: "application/json" });
}

/** `started` holds the children of a pipeline that is open, which counts their work as they end. */
function Facts({ state, origin, later, started, end }) {
  const atWork = started ? started.filter((it) => !hasEnded(it.status)).length : 0;
  const labels = Object.entries(state.labels ?? {});
  const facts = {
    Run: html`<code><bdi>${plain(state.id)}</bdi></code>`,
    Conversation:
      state.conversation &&
      html`<a href=${linkToConversation(state.conversation)}><bdi>${plain(state.conversation)}</bdi></a>`,
    Owner: state.owner && html`<a href=${`#/runs?${query({ owner: state.owner })}`}><bdi>${state.owner}</bdi></a>`,
    Labels: labels.length > 0 && html`<${Labels} labels=${state.labels} />`,
    Version: state.version,
    "Part of": origin?.parent && html`<${RunLink} id=${origin.parent} />`,
    [origin?.fork ? "Forked from" : "Resumes"]:
      origin?.resumes && html`<${RunLink} id=${origin.resumes} />`,
    "Resumed as": later?.resume && html`<${RunLink} id=${later.resume} />`,
    Forks: later?.forks.length > 0 && later.forks.map((id) => html`<${RunLink} id=${id} /> `),
    Started: time(state.started_at),
    Took: end && duration(new Date(end) - new Date(state.started_at)),
    Deadline: !end && state.deadline && time(state.deadline),
    Children: started?.length > 0 && `${atWork} at work, ${started.length - atWork} ended`,
    [started ? "Used by those that ended" : "Used"]:
      !(started && atWork === started.length) && `${count(state.steps, "step")} · ${usage(state.usage)}`,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return html`<dl class="facts">${known.map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;
}

/** The work of the run before this one, and on request that of the run before that. */
function Earlier({ id, upToStep, open }) {
  return html`<${Details} class="earlier" summary="Earlier work" open=${open} content=${() => html`<${EarlierWork} id=${id} upToStep=${upToStep} />`} />`;
}

function EarlierWork({ id, upToStep }) {
  const { data, error } = useLoaded((signal) => get(`${runPath(id)}/origin`, signal), [id]);
  if (!data) return html`<${Problem} error=${error} />`;
  return html`
    ${data.resumes && html`<${Earlier} id=${data.resumes} upToStep=${data.from_step} />`}
    ${data.prompt && html`<div class="said prompt"><${Blocks} blocks=${data.prompt} /></div>`}
    <${OtherRun} id=${id} upToStep=${upToStep} />
  `;
}

function Ending({ state, record }) {
  const { status, stop, error, error_type, stop_reason, output, unknown_calls } = state;
  const unknown = (call) => html`
    <p><strong>Nobody knows whether the call of <code>${call.name}</code> took effect.</strong> Its key is <code>${call.key}</code>.</p>
    ${record.calls.get(call.key)?.input !== undefined && html`<${Data} value=${record.calls.get(call.key).input} />`}
  `;
  return html`
    <section class="ending card ${unknown_calls.length ? "unknown" : status}">
      <h2>${{ completed: "Answer", failed: "It failed" }[status] ?? (stop.by ? `It was stopped${by(stop.by)}.` : CAUSES[stop.cause])}</h2>
      ${stop?.reason && html`<p dir="auto">${stop.reason}</p>`}
      ${error && html`<p class="label">${error_type}</p><${Data} value=${error} />`}
      ${status === "completed" && state.text && html`<${Markdown} text=${state.text} />`}
      ${output !== null && html`<${Data} value=${output} />`}
      ${stop_reason && !["end_turn", "tool_use"].includes(stop_reason) && html`<p>The model's last reply ended with <code>${stop_reason}</code>.</p>`}
      ${state.wrapped_up && html`<p>Its budget ran out, and this was its one last reply.</p>`}
      ${stop?.still_running.length > 0 && html`<p>The stop could not end: ${stop.still_running.join(", ")}.</p>`}
      ${state.not_restored.length > 0 && html`<p>These values could not be recorded, and started afresh when the run moved: <bdi>${state.not_restored.join(", ")}</bdi>.</p>`}
      ${unknown_calls.map(unknown)}
      ${state.unread_steers.map((text) => html`<p>The model never saw the steer: <bdi>${text}</bdi></p>`)}
    </section>
  `;
}

/** A steer and a follow-up have separate boxes, so what was typed as one is never sent as the other. */
function Writing({ state, isOver, isLast }) {
  const steer = useDraft(`steer:${state.id}`);
  const next = useDraft(`follow-up:${state.id}`);
  const sendSteer = (text, key) => post(`${runPath(state.id)}/steer`, { text }, key);
  const refusal = isOver ? "The run has ended, so this steer was not sent." : null;
  return html`
    ${(!isOver || steer.text) && html`<${Composer} key="steer" label="Steer the run" verb="Steer" draft=${steer} send=${sendSteer} refusal=${refusal} />`}
    ${isOver && state.conversation && html`<p><a class="button" href=${linkToConversation(state.conversation)}>Continue in the conversation</a></p>`}
    ${
      isOver &&
      !state.conversation &&
      isLast &&
      html`<${Composer} key="next" label="Follow up" verb="Send" draft=${next} send=${(prompt, key) => resume(state.id, { prompt }, key)} />`
    }
  `;
}
