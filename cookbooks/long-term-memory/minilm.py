"""all-MiniLM-L6-v2, as a function from texts to vectors."""

from collections.abc import Sequence

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DIMS = 384


class MiniLM:
    def __init__(self) -> None:
        onnxruntime.disable_telemetry_events()
        self._tokenizer = Tokenizer.from_file(
            hf_hub_download(REPOSITORY, "tokenizer.json")
        ).compile()
        self._model = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> list[float]:
        tokens = self._tokenizer.encode(text)
        ids, mask = numpy.array([tokens.ids]), numpy.array([tokens.attention_mask])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        by_token = self._model.run(None, inputs)[0]
        # A text's vector is the mean of its tokens', without the padding.
        return by_token[mask == 1].mean(axis=0).tolist()
