"""Route on a real sentence embedding: all-MiniLM-L6-v2, through ONNX Runtime.

It needs `pip install onnxruntime tokenizers huggingface-hub`, and downloads 90 MB on its first run.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tightrope as tr

MODEL = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    def __init__(self, threads=1):
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(256)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)

    def __call__(self, text):
        """384 numbers: the mean over the text's tokens, scaled to length 1."""
        ids = np.array([self.tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self.session.run(None, inputs)[0][0].mean(0)
        return mean / np.linalg.norm(mean)


def main():
    """Learn that sums need the large model and cooking does not. Then judge prompts that share no telling word."""
    embed, rng = Embedder(), np.random.default_rng(0)
    budget = tr.Budget("usd", total=2.2)
    router = tr.Bandit(["small", "large"], maximize="quality", constraints=[budget], horizon=420, seed=0)
    subjects = {
        True: ["integrals", "prime numbers", "matrices", "polynomials", "derivatives", "geometry", "probability"],
        False: ["pancakes", "roast chicken", "tomato soup", "baking bread", "risotto", "salad dressing", "omelettes"],
    }
    for is_hard in rng.random(400) < 0.5:
        prompt = f"{rng.choice(['Explain', 'Help me with', 'I am stuck on'])} {rng.choice(subjects[is_hard])}"
        decision = router.decide({"embedding": embed(prompt), "characters": len(prompt)})
        is_large = decision.action == "large"
        router.learn(decision, quality=0.9 if is_large or not is_hard else 0.3, usd=0.01 if is_large else 0.001)
    for prompt in "Prove this algebra theorem", "A recipe for apple pie":
        small, large = router.predict([{"embedding": embed(prompt), "characters": len(prompt)}])["quality"][0]
        print(f"{prompt}: the large model is expected to be better by {large - small:.2f}")


if __name__ == "__main__":
    main()
