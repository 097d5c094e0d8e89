"""The program that ships: from a JPEG to the likeliest ImageNet classes."""

import io

import numpy as np
import onnxruntime
from PIL import Image

import perfwatch

SIZE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Camera:
    def __init__(self, model: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def classify(self, jpeg: bytes) -> dict[str, np.ndarray]:
        with perfwatch.stage("preprocess"):
            batch = preprocess(jpeg)
        with perfwatch.stage("infer", model="classifier"):
            [logits] = self._session.run(None, {"images": batch})
        with perfwatch.stage("postprocess"):
            return likeliest(logits[0])


def preprocess(jpeg: bytes) -> np.ndarray:
    picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
    pixels = np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR), np.float32)
    return np.ascontiguousarray(((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None])


def likeliest(logits: np.ndarray) -> dict[str, np.ndarray]:
    scores = np.exp(logits) / np.exp(logits).sum()
    classes = np.argsort(-scores)[:5]
    return {"classes": classes, "scores": scores[classes]}
