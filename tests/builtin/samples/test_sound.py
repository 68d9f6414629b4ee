"""Sound is prepared as Transformers prepares it, and transcribed with the model's own vocabulary."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

import onnxlens
from builtin.samples.record_sound import CONFIGS, RATE, some, sound
from onnxlens.api import Transform, UsageError
from toys import cosine, model, saved

RECORDED = json.loads((Path(__file__).parent / "sound.json").read_text())


def fed(folder, config, inputs):
    axes = "B,M,F" if "Whisper" in config["feature_extractor_type"] else "B,T"
    saved(model(f"(float[{axes}] x) => (float[{axes}] y) {{ y = Relu(x) }}"), folder / "model.onnx")
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    seen = []
    watch = Transform(name="watch", summary="", apply=lambda editor, _: seen.extend(editor.runs.samples()))
    onnxlens.transform(folder / "model.onnx", watch, inputs=inputs)
    return seen[0]["x"]


@pytest.mark.parametrize("name", CONFIGS)
def test_features_are_those_of_transformers(tmp_path, name):
    soundfile.write(tmp_path / "a.wav", sound(), RATE, "FLOAT")
    features = fed(tmp_path, CONFIGS[name], tmp_path / "a.wav")
    assert list(features.shape) == RECORDED[name]["shape"]
    np.testing.assert_allclose(some(features), RECORDED[name]["some"], atol=1e-3)


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 44100), ("a.FLAC", 48000), ("a.ogg", 22050), ("a.mp3", 32000)])
def test_any_format_and_rate_in_stereo_is_the_same_sound(tmp_path, name, rate):
    aside = 0.2 * np.sin(np.arange(len(sound(rate))) / 9)
    soundfile.write(tmp_path / name, np.c_[sound(rate) + aside, sound(rate) - aside], rate)
    (wave,) = fed(tmp_path, CONFIGS["raw"], tmp_path / name)
    assert wave.shape == sound().shape
    assert cosine(wave, sound()) > 0.995


@pytest.mark.parametrize("size", [0, 44])
def test_a_file_without_sound_is_named(tmp_path, size):
    soundfile.write(tmp_path / "a.wav", np.zeros(0), RATE)
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:size])
    with pytest.raises(UsageError, match=r"a\.wav (cannot be read as|holds no) sound"):
        fed(tmp_path, CONFIGS["raw"], tmp_path / "a.wav")


def test_another_extractor_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", sound(), RATE)
    with pytest.raises(UsageError, match="not for Whisper or wav2vec2"):
        fed(tmp_path, {"feature_extractor_type": "ASTFeatureExtractor"}, tmp_path / "a.wav")


def test_ctc_is_decoded_with_the_vocabulary(tmp_path):
    """Each sample of the sound is a frame, whose class is its level in tenths."""
    text = """(float[B,T] x) => (float[B,T,5] logits) {
        column = Unsqueeze(x, last)  apart = Sub(column, levels)  far = Abs(apart)  logits = Neg(far) }"""
    saved(model(text, last=np.array([2]), levels=np.arange(5, dtype="f") / 10), tmp_path / "model.onnx")
    files = {
        "config": {"architectures": ["Wav2Vec2ForCTC"], "pad_token_id": 4},
        "vocab": {"|": 0, "A": 1, "B": 2, "<unk>": 3, "[PAD]": 4},
        "preprocessor_config": CONFIGS["raw"],
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    (clips := tmp_path / "clips").mkdir()
    spoken = {"aab b": [1, 1, 4, 1, 2, 0, 4, 0, 2, 0], "ba": [4, 2, 2, 3, 1], "a a ab": [1, 0, 1, 0, 2, 2]}
    for number, frames in enumerate(spoken.values()):
        soundfile.write(clips / f"{number}.wav", np.array(frames) / 10, RATE)
    rows = (f"{number}.wav,{label}" for number, label in enumerate(spoken))
    (clips / "metadata.csv").write_text("\n".join(["file_name,transcription", *rows]))
    found = onnxlens.diff(tmp_path, tmp_path, run=True, inputs=clips).data()["answers"]
    assert found["task"] == "transcript"
    assert found["metrics"]["wer"]["before"] == pytest.approx(1 / 6)  # the last says "a a b"
