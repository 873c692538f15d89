"""Finds the record of a call, when a program runs again.

A call takes a record that asks the same, from its own branch if it can. With none it is a new
call, and just runs. But if a record of the same agent or function is left over and had effects,
the new call may be that one in another form, so a person is asked.

While other branches are at work, that question first waits for them to take their records: for 3 s
with no progress, plus as long as the earlier attempt took to reach its last call, up to 30 s more.
The answer `use_recorded` holds through later moves, if the same words differ again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING

from strands_belay.contract.journal import messages
from strands_belay.contract.journal.entries import BeginPause, Edit, EndPause, TakeStop
from strands_belay.contract.journal.values import Values
from strands_belay.contract.requests.answers import RUN_AGAIN, STOP, USE_RECORDED
from strands_belay.contract.wire import Json
from strands_belay.engine.programs.asked import Asked
from strands_belay.engine.state.call_records import CallRecord
from strands_belay.engine.state.descriptions import digest
from strands_belay.engine.steps.pause import ActivePause

if TYPE_CHECKING:
    from strands_belay.engine.programs.call import ProgramCall


@dataclass
class Rival:
    """A left-over record that a new call may be another form of."""

    record: CallRecord
    parts: list[str]
    """Those that differ."""
    words: list[int]
    """Where the texts that are shown for those parts differ."""


class Matcher:
    def __init__(self, call: "ProgramCall", ask: Asked, name: str, *, is_agent: bool) -> None:
        self._call, self._ask, self._name, self._is_agent = call, ask, name, is_agent
        self._calls, self._branch, self._attempt = call.calls, call.branch, call.attempt
        self._number = call.branch.calls
        self._format_2_digest = ask.in_format_2() if call.calls.has_format_2_records else None

    async def find(self) -> CallRecord | None:
        """Claim the call's record. None means that it is a new call."""
        calls, has_waited = self._calls, self._branch.is_alone
        while calls.unclaimed:
            own = (it for it in self._same() if it.branch == self._branch.name)
            if record := next(own, None) or await self._another_branchs():
                if calls.claim(record):
                    return record
                continue
            if not self._call.outer.runs_again or not (rivals := self._rivals()):
                break
            if settled := next(filter(self._is_said_to_be_this_call, rivals), None):
                if self._take(settled):
                    return settled.record
            elif self._is_said_to_be_new(rivals):
                break
            elif has_waited:
                await self._ask_a_person(rivals)
            else:
                await calls.wait_for_claims([it.record for it in rivals])
                has_waited = not calls.about_to_claim
        return None

    def _same(self) -> Iterator[CallRecord]:
        ask, calls = self._ask, self._calls
        yield from calls.unclaimed_under(ask.digest)
        yield from (it for it in calls.unclaimed_under(ask.shape) if not ask.differences(it.ask))
        if self._format_2_digest:
            yield from calls.unclaimed_under(self._format_2_digest)

    async def _another_branchs(self) -> CallRecord | None:
        """Equal calls can have different results, so each branch has first claim on its own."""
        calls = self._calls
        may_wait = self._call.outer.runs_again and not self._branch.is_alone
        if may_wait and calls.branches_keep_their_calls and (same := list(self._same())):
            with self._attempt.lock:
                # If this branch had other work last time, the work has been shared out anew.
                is_kept = all(it.branch != self._branch.name for it in calls.unclaimed)
            calls.about_to_claim.add(self)
            try:
                if not (is_kept and await calls.wait_for_claims(same)):
                    calls.branches_keep_their_calls = False
            finally:
                calls.about_to_claim.discard(self)
        return next(self._same(), None)

    def _rivals(self) -> list[Rival]:
        """The likeliest comes first."""
        with self._attempt.lock:
            records = [] if self._ask.is_harmless else list(self._calls.unclaimed)
        rivals = [self._compared_with(it) for it in records if self._could_be_repeated(it)]
        return sorted(
            rivals, key=lambda it: (len(it.parts), len(it.words), self._is_passed_over(it))
        )

    def _could_be_repeated(self, record: CallRecord) -> bool:
        """Whether this call, if it were made, could have effects that the record's has had."""
        checkpoint = self._attempt.state.checkpoint
        name = record.ask.get("name") or re.sub(r"#\d+$", "", record.source.rpartition("/")[2])
        if not self._is_agent:
            was_made = record.ended is not None or record.id in checkpoint.calls
            return name == self._name and was_made and not record.ask.get("is_agent")
        used = self._tools_used_by(record) - self._ask.harmless_tools
        is_the_same_agent = name == self._name or bool(used & self._ask.tools)
        return bool(used) and is_the_same_agent and record.ask.get("is_agent", True)

    def _tools_used_by(self, record: CallRecord) -> set[str]:
        if record.tools_used is None:
            with self._attempt.lock:
                agents = list(self._attempt.state.checkpoint.agents.items())
            record.tools_used = {
                block["toolUse"]["name"]
                for source, agent in agents
                if source == record.source or source.startswith(f"{record.source}/")
                for message in agent.messages
                for block in messages.blocks_of(message)
                if "toolUse" in block
            }
        return record.tools_used

    def _compared_with(self, record: CallRecord) -> Rival:
        parts = self._ask.differences(record.ask) if record.ask else []
        old, new = (
            re.findall(r"[\w.-]+", " ".join(shown.get(part, "") for part in parts))
            for shown in (record.ask.get("shown", {}), self._ask.shown)
        )
        words = [place for place, pair in enumerate(zip_longest(old, new)) if pair[0] != pair[1]]
        return Rival(record, parts, words)

    # What people have said. It is kept with the record, since a random value in a prompt makes the
    # same difference each time that the program runs.

    def _is_said_to_be_this_call(self, rival: Rival) -> bool:
        is_accepted = rival.parts and self._changes(rival) <= self._calls.accepted_changes
        return bool(is_accepted) or self._this_difference(rival) in self._answers(rival)

    def _is_said_to_be_new(self, rivals: list[Rival]) -> bool:
        """The answer does not cover a record that was made after it."""
        latest, kind = max(it.record.began for it in rivals), self._this_kind(rivals[0])
        return any(self._answers(it).get(kind, -1) > latest for it in rivals)

    def _is_passed_over(self, rival: Rival) -> bool:
        return self._this_kind(rival) in self._answers(rival)

    def _this_difference(self, rival: Rival) -> str:
        """The same words differ, in the same call of the same branch."""
        return digest(repr([rival.parts, rival.words, self._branch.name, self._number]))[:12]

    def _this_kind(self, rival: Rival) -> str:
        return digest(repr([rival.parts, self._call.line]))[:12]

    def _changes(self, rival: Rival) -> set[tuple[str, str | None, str]]:
        old = rival.record.ask.get("parts", {})
        return {(part, old.get(part), self._ask.digest_of(part)) for part in rival.parts}

    def _answers(self, rival: Rival) -> Json:
        return Values.of(self._attempt.state.checkpoint, rival.record.source).course_answers or {}

    def _take(self, rival: Rival) -> bool:
        self._calls.accepted_changes |= self._changes(rival)
        return self._calls.claim(rival.record)

    def _key_of_question(self, rival: Rival) -> str:
        """If the run moved while it waited, unordered input may bring another call here first.

        That call takes an answer which is not about one record.
        """
        start = f"{self._call.outer.key}/course-{self._this_kind(rival)}-"
        with self._attempt.lock:
            questions = list(self._attempt.state.checkpoint.questions.values())
        answered = (it.invocation for it in questions if it.answer in (RUN_AGAIN, STOP))
        own = f"{start}{rival.record.id}-{self._this_difference(rival)}"
        return next((key for key in answered if key.startswith(start)), own)

    async def _ask_a_person(self, rivals: list[Rival]) -> None:
        call, attempt, rival = self._call, self._attempt, rivals[0]
        key = self._key_of_question(rival)
        entry = BeginPause(
            key=key,
            kind="changed_course",
            name=self._name,
            source=call.outer.source,
            reason=self._reason(rival, len(rivals)),
        )
        answer = await ActivePause(call, entry, can_move=call.can_move).wait()
        if answer == STOP:
            attempt.journal.add(EndPause(key=key))
            reason = f"The program changed course at {call.line or 'an unknown line'}."
            attempt.stop_after_step(TakeStop(cause="request", reason=reason, mode="after_step"))
            await call.halt()
        with attempt.lock:
            said: Json = {self._this_difference(rival): USE_RECORDED}
            if answer == RUN_AGAIN:
                said = {self._this_kind(rival): self._calls.next_place()}
            put = {Values.course_answers.name: self._answers(rival) | said}
            attempt.journal.add(Edit(source=rival.record.source, put=put), EndPause(key=key))

    def _reason(self, rival: Rival, count: int) -> Json:
        source, line, old = rival.record.source, self._call.line, rival.record.ask.get("shown", {})
        differences = [
            {"part": part, "recorded": old.get(part), "now": self._ask.shown.get(part)}
            for part in rival.parts
        ]
        others = f" (one of {count:,} that are left over)" if count > 1 else ""
        lines = [
            f"The call of {self._name!r} at {line or 'an unknown line'} is new, and the recorded "
            f"call {source!r}{others} may have had effects and has not been made again.",
            *map(_sentence, differences),
            f"If they are one call, {USE_RECORDED} gives it that record, even if the value changes "
            f"again. If not, {RUN_AGAIN} makes it, and later calls from that line that differ in "
            "the same parts.",
        ]
        message = " ".join(lines)
        return {"message": message, "call": source, "line": line, "differences": differences}


def _sentence(difference: Json) -> str:
    part, old, new = difference["part"], difference["recorded"], difference["now"]
    if old == new:
        return f"There is a difference in {part}."
    return f"{part[0].upper()}{part[1:]} was {old!r}, and is now {new!r}."
