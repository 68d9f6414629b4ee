"""Prints the size, speed and accuracy that `to-fp16` and `quantize` give, beside ONNX Runtime's own converters."""

import logging
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from advice import FROM_WHEELS, from_wheel
from huggingface_hub import hf_hub_download
from models import minilm
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16
from PIL import Image, ImageDraw, ImageFont
from run import row, table

import onnxlens

ROOT = Path(__file__).parent.parent
LINES = re.findall(r"[A-Z][a-z ,]{40,}\.", " ".join((ROOT / "docs/cost.md").read_text().split()))[:12]


def sentences():
    """Whole words only, which is close enough to the real tokenizer."""
    words = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "vocab.txt")).read_text().splitlines()
    ids = {word: number for number, word in enumerate(words)}
    for line in LINES:
        tokens = np.array([[ids[w] for w in ["[CLS]", *re.findall(r"\w+|\S", line.lower()), "[SEP]"] if w in ids]])
        yield {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def printed_lines():
    for line in LINES:
        image = Image.new("RGB", (320, 48), "white")
        ImageDraw.Draw(image).text((4, 6), line[:20], "black", ImageFont.load_default(30))
        yield {"x": np.float32(image).transpose(2, 0, 1)[None] / 127.5 - 1}


def file_ends():
    files = [file for kind in ("py", "md", "js", "toml") for file in sorted(ROOT.glob(f"[dps]*/**/*.{kind}"))]
    for file in [file for file in files if file.stat().st_size > 2048][::8]:
        content = file.read_bytes()
        yield {"bytes": np.int32([list(content[:1024] + content[-1024:])])}


def ways(samples, static):
    def ours(name, **options):
        return lambda source, target: onnxlens.transform(source, name, target, options=options, inputs=samples)

    def half(source, target):
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)

    yield "runtime's float16", half
    yield "`to-fp16`", ours("to-fp16")
    yield "runtime's `quantize_dynamic`", lambda source, target: quantize_dynamic(source, target, per_channel=True)
    yield (
        f"`quantize{' --static' if static else ''} --min-cosine 0.995`",
        ours("quantize", static=static, min_cosine=0.995),
    )


def figures(source, target, samples):
    report = onnxlens.diff(source, target, run=True, profile=True, threads=1, seconds=1.5, inputs=samples)
    cosine = report.outputs.worst("cosine")
    return (
        f"{report.after.model_bytes / report.before.model_bytes:.0%}",
        f"{report.profile.speedup.median:.2f}×",
        f"{cosine:.4f}",
    )


def models(scratch):
    minilm(scratch / "minilm.onnx")
    yield "MiniLM", scratch / "minilm.onnx", list(sentences()), False
    for name, samples in ("PP-OCRv4 recognition", printed_lines), ("Magika", file_ends):
        requirement, suffix, _ = FROM_WHEELS[name]
        yield name, from_wheel(requirement, suffix, scratch / requirement), list(samples()), True


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    table("Model", "Converter", "Size", "Speed-up", "Worst cosine")
    with tempfile.TemporaryDirectory() as folder:
        for name, source, samples, static in models(Path(folder)):
            for way, convert in ways(samples, static):
                try:
                    convert(source, Path(folder) / "out.onnx")
                    row(name, way, *figures(source, Path(folder) / "out.onnx", samples))
                except Exception as error:
                    row(name, way, f"fails: {str(error)[:150]}", "", "")
