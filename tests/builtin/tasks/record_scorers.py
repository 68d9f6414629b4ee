"""Records what pycocotools, scipy, seqeval and jiwer make of seeded answers, for the tests to hold our metrics to.

Run it where those four are installed.
"""

import contextlib
import io
import json
from pathlib import Path

RECORDED = Path(__file__).with_name("scorers.json")
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
SIDE = 100


def detection(random):
    import numpy as np
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    drawn, found = [], []
    for picture in range(8):
        for _ in range(random.integers(0, 6)):
            box, kind = np.r_[random.uniform(0, 50, 2), random.uniform(10, 50, 2)].round(1), int(random.integers(3))
            common = {"image_id": picture, "category_id": kind}
            drawn.append(
                {
                    **common,
                    "id": len(drawn) + 1,
                    "bbox": box.tolist(),
                    "area": box[2] * box[3],
                    "iscrowd": int(random.random() < 0.15),
                }
            )
            for _ in range(random.integers(0, 3)):
                guess = {
                    "bbox": (box + random.normal(0, 1.5, 4)).round(1).tolist(),
                    "score": round(random.uniform(0.05, 1), 4),
                }
                found.append({**common, **guess} | ({"category_id": 3} if random.random() < 0.1 else {}))
    images = [{"id": number, "file_name": f"{number}.png", "width": SIDE, "height": SIDE} for number in range(8)]
    truth = {
        "info": {},
        "images": images,
        "annotations": drawn,
        "categories": [{"id": n, "name": f"kind {n}"} for n in range(4)],
    }
    case = json.loads(json.dumps({"truth": truth, "found": found}))
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = truth
        coco.createIndex()
        judged = COCOeval(coco, coco.loadRes(found), "bbox")
        judged.evaluate()
        judged.accumulate()
        judged.summarize()
    return {**case, "map": judged.stats[0]}


def ranking(random):
    from scipy.stats import spearmanr

    labels = random.integers(0, 6, 40)
    scores = (labels + random.normal(0, 2, 40)).round(0)
    return {"labels": labels.tolist(), "scores": scores.tolist(), "spearman": spearmanr(labels, scores)[0]}


def tagging(random):
    from seqeval.metrics import f1_score

    labels = random.integers(0, len(TAGS), (20, 9))
    said = labels.copy()
    said[random.random(labels.shape) < 0.15] = 2
    named = [[[TAGS[each] for each in row] for row in side] for side in (labels, said)]
    return {"labels": labels.tolist(), "said": said.tolist(), "f1": f1_score(*named)}


def reading(random):
    import jiwer

    words = ["a", "b", "ab", "ca", "abc", "bb"]
    labels = [list(random.choice(words, random.integers(2, 6))) for _ in range(20)]
    said = [[word for each in row for word in random.choice([each] * 20 + ["", "c", f"{each} c"], 1)] for row in labels]
    labels, said = ([" ".join(" ".join(row).split()) for row in side] for side in (labels, said))
    return {"labels": labels, "said": said, "wer": jiwer.wer(labels, said)}


if __name__ == "__main__":
    from numpy.random import default_rng

    cases = {record.__name__: record(default_rng(0)) for record in (detection, ranking, tagging, reading)}
    RECORDED.write_text(json.dumps(cases) + "\n")
