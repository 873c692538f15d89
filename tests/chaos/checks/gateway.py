"""Checks of what the gateway's clients got, through lost connections and repeated requests."""

from strands_belay.contract.journal.repairs import UNKNOWN
from tests.chaos import script
from tests.chaos.checks import live_text
from tests.chaos.checks.evidence import repeated, steps_of


def no_request_started_a_second_run(it):
    if it.story.served or it.story.kind == "remote":
        runs = {(request.task, request.run.removesuffix(".resumed")) for request in it.prompted}
        for task in repeated(task for task, _ in runs):
            yield f"more than one run worked on {task}"


def clients_got_the_text_once(it):
    for served in it.story.served:
        seen = served.seen
        replies = [text for _, event, text in steps_of(seen) if not event.source]
        expected = replies[-1:] if served.is_answer_alone else replies
        if served.text.split() != "".join(expected).split():
            yield f"a client of {seen.id} ended with the text {served.text!r}"
        if served.cursors is not None and not live_text.cover(served.cursors, seen.reread):
            yield f"a client of {seen.id} got the events {served.cursors}"
        for text in served.shown:
            if not _could_be_shown(it, text, replies):
                yield f"a client of {seen.id} showed {text!r} on the way"


def _could_be_shown(it, text, replies):
    """It is the first few recorded replies, and then the start of any that the model gave."""
    shown = " ".join(text.split())
    for reply in replies:
        if not shown.startswith(reply.strip()):
            break
        shown = shown.removeprefix(reply.strip()).lstrip()
    return any(
        request.text.startswith(shown)
        and not (shown and request.text.strip() in text[: -len(shown) - 1])
        for request in it.requests.values()
    )


def a_remote_call_gives_its_tasks_answer(it):
    if it.runs[0].agent != "caller":
        return
    answers = {part.name: part.runs[0].result.text for part in it.story.parts if part.told}
    for use, result in script.answered(it.runs[-1].messages[""], "remote"):
        task, text = script.TASK.match(use["input"]["message"])[1], result["content"][0]["text"]
        if result["status"] == "success" and text != answers.get(task):
            yield f"the call for {task} gave {text!r}, and its task {answers.get(task)!r}"
        # The gateway knows a message that is sent again, so a crash leaves nothing in doubt.
        if text == UNKNOWN and not it.runs[0].causes:
            yield f"the call for {task} was not taken up again after a crash"
