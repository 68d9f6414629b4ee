"""How a model decodes, by its config.json and its generation_config.json."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxlens.support.errors import UsageError
from onnxlens.support.files import read_text
from onnxlens_commands.generation.script import Rules

_MOST_IN_CHAT = 64  # new tokens. More would take long, and show no more.
_MOST_WITH_ENCODER = 448


def rules_in(folders: Sequence[Path], has_encoder: bool) -> Rules:
    """Where the second file is there, it alone says how to pick tokens."""
    config, own = (_settings(folders, name) for name in ("config.json", "generation_config.json"))
    known = {name: config.get(name) for name in ("eos_token_id", "decoder_start_token_id")}
    settings = {name: value for name, value in (known | (own or config)).items() if value is not None}
    try:
        return _rules(settings, config, has_encoder)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The settings for generation beside the model cannot be used ({error!r}).") from error


def _settings(folders: Iterable[Path], name: str) -> dict[str, Any]:
    for path in filter(Path.is_file, (folder / name for folder in folders)):
        try:
            return dict(json.loads(read_text(path)))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{path} is not valid JSON ({error}). Mend it, or export the model again.") from error
    return {}


def _rules(settings: Mapping[str, Any], config: Mapping[str, Any], has_encoder: bool) -> Rules:
    start = _start(settings) if has_encoder else []
    ends = settings.get("eos_token_id", [])
    lone_words = [words[0] for words in settings.get("bad_words_ids", ()) if len(words) == 1]
    positions = (config.get(name) for name in ("max_target_positions", "max_position_embeddings", "n_positions"))
    most = _MOST_WITH_ENCODER if has_encoder else _MOST_IN_CHAT
    length = settings.get("max_length", most) if has_encoder else None  # a chat's prompt may be longer than it
    return Rules(
        start=start,
        languages=list(map(int, settings.get("lang_to_id", {}).values())),
        ends=list(map(int, ends if isinstance(ends, list) else [ends])),
        banned=list(map(int, [*settings.get("suppress_tokens", ()), *lone_words])),
        banned_first=list(map(int, settings.get("begin_suppress_tokens", ()))),
        fewest=int(settings.get("min_new_tokens", settings.get("min_length", 0) - len(start) if start else 0)),
        most=min(int(settings.get("max_new_tokens", length - len(start) if length else most)), most),
        longest=int(next(filter(None, positions), Rules().longest)),
        penalty=float(settings.get("repetition_penalty", 1)),
        unrepeated=int(settings.get("no_repeat_ngram_size", 0)),
    )


def _start(settings: Mapping[str, Any]) -> list[int | None]:
    """Whisper's has a language, a task, and a token that asks for no timestamps."""
    first = settings.get("decoder_start_token_id", settings.get("bos_token_id"))
    if first is None:
        raise UsageError("No config.json beside the model gives its decoder_start_token_id. Export it again.")
    forced = [token for _, token in sorted(settings.get("forced_decoder_ids", ()))]
    if "forced_bos_token_id" in settings:
        forced = [settings["forced_bos_token_id"]]
    if languages := settings.get("lang_to_id"):
        language, task, *_ = *forced, None, None
        named = str(settings.get("language", "")).strip("<|>")
        tasks = settings["task_to_id"]
        forced = [languages.get(f"<|{named}|>", language), tasks.get(settings.get("task"), task or tasks["transcribe"])]
    if (plain := settings.get("no_timestamps_token_id")) and plain not in forced:
        forced.append(plain)
    return [int(first), *forced]
