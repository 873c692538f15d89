"""Belay's promises, each held against the ledger and against what a story was told.

A check yields one line for each violation.
"""

from tests.chaos.checks import gateway, isolation, messages, runs, tools

CHECKS = (
    runs.every_run_ends_once,
    runs.no_recorded_reply_was_requested_again,
    runs.each_watcher_saw_the_result,
    runs.usage_and_budgets_add_up,
    runs.an_allowance_is_used_up_and_not_passed,
    runs.each_steer_was_read_once,
    runs.a_run_is_resumed_once,
    runs.children_end_with_their_pipeline,
    tools.no_report_call_ran_twice,
    tools.every_call_was_cleared_before_any_stop,
    tools.only_approved_calls_ran,
    tools.a_program_calls_each_function_once,
    tools.effects_follow_only_recorded_steps,
    tools.no_sleep_ends_early,
    tools.a_drain_cuts_no_call,
    tools.no_tool_process_is_left,
    messages.every_conversation_is_valid_and_true,
    messages.no_recorded_work_is_lost,
    messages.turns_were_taken_in_order,
    messages.an_edit_leaves_one_conversation,
    messages.a_delete_leaves_nothing,
    messages.a_conversation_outlives_its_turns,
    messages.the_session_holds_the_conversation,
    messages.a_swarm_follows_its_handoffs,
    gateway.no_request_started_a_second_run,
    gateway.clients_got_the_text_once,
    gateway.a_remote_call_gives_its_tasks_answer,
    isolation.nothing_crosses_between_runs,
    isolation.another_owner_finds_nothing,
)
