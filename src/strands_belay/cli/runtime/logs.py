"""A worker's log. Each line from a run, whoever's code wrote it, carries the run's id."""

import json
import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime

from temporalio import activity, workflow
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from strands_belay.cli import output
from strands_belay.cli.runtime.options import LogLevel

# At `info` these log every model request, and at `debug` its prompt and headers too.
_VERBOSE_LOGGERS = (
    "httpx",
    "httpcore",
    "openai",
    "anthropic",
    "botocore",
    "urllib3",
    "mcp",
    "strands",
)


def log_to_stderr(level: LogLevel, *, as_json: bool = False) -> None:
    handler = _Stderr()
    handler.setFormatter(_Json() if as_json else _Lines())
    # An app that set up logging as it was imported keeps its own handlers.
    logging.basicConfig(level=level.upper(), handlers=[handler])
    set_default_runtime(core_log())
    if handler in logging.root.handlers:
        for name in _VERBOSE_LOGGERS:
            if not logging.getLogger(name).level:
                logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))


def core_log() -> LoggingConfig:
    """Temporal's Rust core would write to the terminal itself, in a format of its own."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    return LoggingConfig(LoggingConfig.default.filter, forwarding)


def set_default_runtime(log: LoggingConfig | None) -> None:
    """Set Temporal's default runtime, unless the app or an earlier call already has."""
    with suppress(RuntimeError):
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=log)))


def log_for_inline_worker(level: LogLevel | None) -> None:
    """Log nothing unless a level is given, as the run's events already say what went wrong."""
    if level:
        log_to_stderr(level)
    else:
        logging.basicConfig(handlers=[logging.NullHandler()])


def log_beside_a_script(level: LogLevel | None) -> None:
    """The root logger is the script's to set up, so Belay's own loggers keep away from it."""
    handler = _Stderr() if level else logging.NullHandler()
    handler.setFormatter(_Lines())
    for logger in map(logging.getLogger, ("strands_belay", "temporalio")):
        logger.addHandler(handler)
        logger.setLevel((level or "error").upper())
        logger.propagate = False


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            # `sys.stderr` is looked up each time, because the live display replaces it.
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        run = f" run={id}" if (id := _run_id()) else ""
        line = f"{_time(record)} {record.levelname} {record.name}{run}: {super().format(record)}"
        # Indented, so that a tool's text cannot pass for a line of the log.
        return output.escape_controls(line).replace("\n", "\n    ")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"time": _time(record), "level": record.levelname, "logger": record.name}
        return json.dumps(fields | {"run": _run_id(), "message": super().format(record)})


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _run_id() -> str | None:
    if activity.in_activity():
        return activity.info().workflow_id
    return workflow.info().workflow_id if workflow.in_workflow() else None
