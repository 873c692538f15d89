"""Names a model as Strands' price table does, and tells its auxiliary calls from an agent's own."""

from typing import Any

from strands_belay.engine.internals import manifest


def provider_and_id(model: Any) -> tuple[str | None, str | None]:
    """Both are None if Strands can no longer say, so that only what needs a price fails."""
    if manifest.missing("prices"):
        return None, None
    from strands.models._provider_name import _model_key

    return _model_key(model)


def auxiliary_model(proxy: Any) -> Any:
    """The model behind a `ModelProxy`, if the call is for a summary or the like."""
    return proxy._model if proxy._agent is None else None
