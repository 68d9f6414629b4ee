"""Messages, as the text that a model's chat template makes of them."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from onnxlens.api import SampleTarget, UsageError, read_text
from onnxlens_builtin.samples.lines import Line
from onnxlens_builtin.samples.reading import naming


def as_prompts(lines: Sequence[Line], target: SampleTarget) -> list[Line]:
    """Each chat ends where the assistant is to go on. Other lines stay as they are."""
    tokenizer = target.companion("tokenizer.json") if any(line.is_prompt for line in lines) else None
    if tokenizer is None:
        return list(lines)
    render, source = _template(tokenizer.parent)
    target.note(f"Messages were laid out by the chat template in {source}")

    def prompt(line: Line) -> Line:
        try:
            text = render(messages=line.texts[0], add_generation_prompt=True)
            text.encode()
        except Exception as error:  # a template may raise anything, and may quote the sample as it does
            kind = type(error).__name__
            raise UsageError(
                f"{line.name} does not fit the chat template in {source} ({kind}). Check its roles and contents."
            ) from None
        return line._replace(texts=(text,))

    return [prompt(line) if line.is_prompt else line for line in lines]


def _template(folder: Path) -> tuple[Callable[..., str], Path]:
    """It comes with a download, so it runs in Jinja's sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    config, own = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    with naming(config, "JSON", "Mend it, or export the model again."):
        settings = dict(json.loads(read_text(config))) if config.is_file() else {}
    source = own if own.is_file() else config
    text = read_text(own) if own.is_file() else settings.get("chat_template")
    if not text:
        raise UsageError(f"The samples are messages, and there is no chat template in {folder}. Give plain text.")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals["strftime_now"] = date.today().strftime
    tokens = {name: _spelling(token) for name, token in settings.items() if name.endswith("_token")}
    with naming(source, "a chat template", "Mend it, or give plain text."):
        if isinstance(text, list):
            text = next(each["template"] for each in text if each["name"] == "default")
        return partial(environment.from_string(text).render, **tokens), source


def _spelling(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token
