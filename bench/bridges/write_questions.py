"""Prints rows of JSON Lines from reasoning-gym: sums and differences of two numbers, each with its answer."""

import json

import reasoning_gym

SIZE = {"min_terms": 2, "max_terms": 2, "min_digits": 1, "max_digits": 2}

for entry in reasoning_gym.create_dataset("chain_sum", size=4000, seed=1, **SIZE):
    print(json.dumps({"question": entry["question"], "answer": entry["answer"]}))
