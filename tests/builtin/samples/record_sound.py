"""Records what Transformers' feature extractors make of the tests' sound: python record_sound.py > sound.json"""

import json

import numpy as np

RATE = 16000
CONFIGS = {
    "whisper": {"feature_extractor_type": "WhisperFeatureExtractor"},
    "whisper-v3": {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 128, "chunk_length": 1},
    "wav2vec2": {"feature_extractor_type": "Wav2Vec2FeatureExtractor"},
    "raw": {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "do_normalize": False},
}


def sound(rate=RATE):
    """A second and a half of a rising tone over a steady one, which fades in and out."""
    time = np.arange(3 * rate // 2) / rate
    tones = np.sin(2 * np.pi * (200 + 1500 * time) * time) + 0.3 * np.sin(2 * np.pi * 440 * time)
    return (0.4 * tones * np.sin(np.pi * time / 1.5) + 0.05).astype(np.float32)


def some(features):
    """Few enough to keep."""
    return features[0, ::5, :165:11] if features.ndim == 3 else features[0, ::211]


if __name__ == "__main__":
    import transformers

    recorded = {"transformers": transformers.__version__}
    for name, config in CONFIGS.items():
        extractor = getattr(transformers, config["feature_extractor_type"])(**config)
        features, *_ = extractor(sound(), sampling_rate=RATE, return_tensors="np").values()
        recorded[name] = {"shape": features.shape, "some": some(features).astype(float).round(4).tolist()}
    print(json.dumps(recorded))
