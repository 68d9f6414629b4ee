"""Records what Transformers' own processors make of some pictures. Run it where Transformers is installed."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

RECORDED = Path(__file__).with_name("processors.json")
SIZES = (300, 451), (480, 257), (97, 611)


def picture(height, width):
    return Image.fromarray(np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8))


def probes(pixels):
    """Forty values from all over the array."""
    return pixels.ravel()[np.linspace(0, pixels.size - 1, 40).astype(int)]


def answers(repository, family):
    import transformers
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download(repository, "preprocessor_config.json"))
    processor = getattr(transformers, f"{family}ImageProcessorPil").from_pretrained(path.parent)
    with tempfile.TemporaryDirectory() as folder:
        processor.save_pretrained(folder)
        spellings = [json.loads(file.read_text()) for file in (path, Path(folder, path.name))]
    made = (processor(picture(*size), return_tensors="np")["pixel_values"] for size in SIZES)
    results = [{"shape": pixels.shape, "probes": probes(pixels).astype(float).round(4).tolist()} for pixels in made]
    return {"transformers": transformers.__version__, "spellings": spellings, "results": results}


if __name__ == "__main__":
    models = {
        "microsoft/resnet-50": "ConvNext",
        "google/vit-base-patch16-224": "ViT",
        "facebook/dinov2-small": "Bit",
        "facebook/detr-resnet-50": "Detr",
    }
    RECORDED.write_text(json.dumps({name: answers(name, family) for name, family in models.items()}) + "\n")
