"""Ways to make a real round's evidence show a broken promise, and the check that must tell."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from strands_belay.contract.journal.repairs import explain
from tests.chaos import script
from tests.chaos.checks import gateway, isolation, messages, runs, tools
from tests.chaos.checks.evidence import reply_of
from tests.chaos.stories.protocols import PROTOCOLS


class Tampering(NamedTuple):
    kind: str
    check: Callable
    tamper: Callable


def copy_of(evidence):
    """A deep copy that shares the clients and tasks, which cannot be copied."""
    shared = []
    for story in (evidence.story, *evidence.story.parts):
        shared += [story.belay, story.tasks]
        shared += [it for seen in story.runs for it in (seen.run, seen.following)]
    return copy.deepcopy(evidence, {id(it): it for it in shared})


def start_a_second_run(it):
    it.prompted.append(again := copy.copy(it.prompted[0]))
    again.run = "another"


def double_a_word(it):
    it.story.served[0].text += "word "


def lose_a_word(it):
    it.story.served[0].text = it.story.served[0].text.replace("word ", "", 1)


def show_a_reply_twice_on_the_way(it):
    it.story.served[0].shown.append(it.steps[0][2] * 2)


def repeat_an_event(it):
    it.story.served[0].cursors.append(it.story.served[0].cursors[-1])


def give_another_remote_answer(it):
    use = {"toolUseId": "u", "name": "remote", "input": {"message": script.task("other", 2)}}
    result = {"toolUseId": "u", "status": "success", "content": [{"text": "Another answer."}]}
    it.runs[-1].messages[""].append({"content": [{"toolUse": use}, {"toolResult": result}]})


def show_the_model_another_owners_prompt(it):
    next(iter(it.requests.values())).heard.append(it.story.name.replace("ann", "bob"))


def show_a_tool_another_runs_state(it):
    it.returns[0].heard += script.marks('{"0123456789.0": true}')


def remember_another_owners_reply(it):
    it.story.remembered.append({"role": "assistant", "content": [{"text": "<reply 0123456789>"}]})


def find_another_owners_run(it):
    it.story.probes[0] = (it.story.probes[0][0], 200)


def let_the_last_member_speak_first(it):
    seen, event, text = it.steps[0]
    it.steps.insert(0, (seen, event.model_copy(update={"source": "three"}), text))


def lose_the_step_before_an_effect(it):
    earlier = [id for id in it.requests[reply_of(it.calls[-1])].heard if id in it.recorded]
    del it.recorded[earlier[0]]


def leave_a_process(it):
    it.survivors.append(SimpleNamespace(victim=1, of=it.runs[0].id))


def resume_into_a_second_run(it):
    it.story.second_resumes.append((it.runs[0].id, "another"))


def wake_at_once(it):
    it.sleeps.insert(0, SimpleNamespace(call=it.calls[0].call, time=it.calls[0].time, seconds=2))


def cut_a_call_in_a_drain(it):
    result = next(iter(script.outcomes(it.runs[-1].messages[""]).values()))
    result["content"][0]["text"] = explain("unknown", "shutdown")


def forget_the_expired_turn(it):
    del it.story.remembered[0]


def pass_the_allowance(it):
    it.story.allowance = (script.ALLOWANCE + 1, script.ALLOWANCE + 1)


TAMPERINGS = [
    *(
        Tampering(protocol.__name__, check, tamper)
        for protocol in PROTOCOLS
        for check, tamper in [
            (gateway.no_request_started_a_second_run, start_a_second_run),
            (gateway.clients_got_the_text_once, double_a_word),
            (gateway.clients_got_the_text_once, lose_a_word),
            (gateway.clients_got_the_text_once, show_a_reply_twice_on_the_way),
        ]
    ),
    Tampering("http", gateway.clients_got_the_text_once, repeat_an_event),
    Tampering("remote", gateway.no_request_started_a_second_run, start_a_second_run),
    Tampering("remote", gateway.a_remote_call_gives_its_tasks_answer, give_another_remote_answer),
    Tampering(
        "owners", isolation.nothing_crosses_between_runs, show_the_model_another_owners_prompt
    ),
    Tampering("owners", isolation.nothing_crosses_between_runs, show_a_tool_another_runs_state),
    Tampering("owners", isolation.nothing_crosses_between_runs, remember_another_owners_reply),
    Tampering("owners", isolation.another_owner_finds_nothing, find_another_owners_run),
    Tampering("allowance", runs.an_allowance_is_used_up_and_not_passed, pass_the_allowance),
    Tampering("swarm", messages.a_swarm_follows_its_handoffs, let_the_last_member_speak_first),
    Tampering(
        "read_only", tools.effects_follow_only_recorded_steps, lose_the_step_before_an_effect
    ),
    Tampering("isolated_hang", tools.no_tool_process_is_left, leave_a_process),
    Tampering("plain", runs.a_run_is_resumed_once, resume_into_a_second_run),
    Tampering("plain", tools.no_sleep_ends_early, wake_at_once),
    Tampering("plain", tools.a_drain_cuts_no_call, cut_a_call_in_a_drain),
    Tampering("retention", messages.a_conversation_outlives_its_turns, forget_the_expired_turn),
]
