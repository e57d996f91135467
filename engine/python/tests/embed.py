"""Sentence embeddings, as people write them for ONNX Runtime: embed.py MODEL OUT.npy"""

import sys

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

options = ort.SessionOptions()
options.intra_op_num_threads = 2
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
session = ort.InferenceSession(sys.argv[1], sess_options=options, providers=["CPUExecutionProvider"])

tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
tokenizer.enable_padding()
encoded = tokenizer.encode_batch(["The cat sleeps.", "A kitten is taking a long nap.", "Interest rates rose."])
columns = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
feeds = {port.name: np.array([getattr(row, columns[port.name]) for row in encoded]) for port in session.get_inputs()}

(tokens,) = session.run([session.get_outputs()[0].name], feeds)
tokens *= feeds["attention_mask"][..., None]
sentences = tokens.sum(axis=1)
np.save(sys.argv[2], sentences / np.linalg.norm(sentences, axis=1, keepdims=True))
