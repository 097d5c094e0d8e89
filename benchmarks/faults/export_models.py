"""Export the real models that `test_faults.py` plants faults in. Needs torch, transformers and timm.

Usage: python benchmarks/faults/export_models.py [FOLDER]
"""

import sys
from pathlib import Path

import timm
import torch
import transformers


class Encoder(torch.nn.Module):
    def __init__(self, attention):
        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.model = transformers.AutoModel.from_pretrained(name, attn_implementation=attention)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.model(input_ids, attention_mask, token_type_ids).last_hidden_state


class Decoder(torch.nn.Module):
    def __init__(self, attention):
        super().__init__()
        name = "distilbert/distilgpt2"
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation=attention)

    def forward(self, input_ids, attention_mask, position_ids):
        inputs = {"attention_mask": attention_mask, "position_ids": position_ids}
        return self.model(input_ids, **inputs, use_cache=False).logits


class Detector(torch.nn.Module):
    """DETR with its 20 best detections: corners in pixels, a score and a class."""

    def __init__(self, attention):
        super().__init__()
        name = "facebook/detr-resnet-50"
        self.model = transformers.DetrForObjectDetection.from_pretrained(name, attn_implementation=attention)

    def forward(self, image):
        found = self.model(image)
        scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
        centres, sizes = found.pred_boxes[0].split(2, -1)
        corners = torch.cat((centres - sizes / 2, centres + sizes / 2), -1) * image.shape[-1]
        scores, best = scores.topk(20)
        return torch.cat((corners[best], scores[:, None], labels[best, None].float()), -1)[None]


def classifier(_attention):
    return timm.create_model("resnet18.a1_in1k", pretrained=True)


TOKENS = torch.arange(32)[None]
PADDED = (TOKENS < 20).long()
MODELS = {
    "classifier": (classifier, {"image": torch.rand(1, 3, 224, 224)}),
    "encoder": (Encoder, {"input_ids": TOKENS + 9, "attention_mask": PADDED, "token_type_ids": TOKENS * 0}),
    "decoder": (Decoder, {"input_ids": TOKENS + 9, "attention_mask": PADDED, "position_ids": TOKENS}),
    "detector": (Detector, {"image": torch.rand(1, 3, 320, 320)}),
}
# The model as it stands, and two harmless exports of it.
EXPORTS = {
    "model": ("eager", {"dynamo": False, "opset_version": 17}),
    "unfolded": ("eager", {"dynamo": False, "opset_version": 14, "do_constant_folding": False}),
    "dynamo": ("sdpa", {"dynamo": True, "external_data": False}),
}


def main(folder):
    for export, (attention, options) in EXPORTS.items():
        for name, (make, inputs) in MODELS.items():
            if not (path := folder / name / f"{export}.onnx").exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                names = {"input_names": list(inputs), "output_names": ["result"]}
                torch.onnx.export(make(attention).eval(), tuple(inputs.values()), path, **names, **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / ".tools/faults")
