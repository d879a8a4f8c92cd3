/** A tiny pretrained chat model: one token per byte, a few merges, and a choice of chat template. */

import { join } from "node:path";
import type { WeightFormat } from "../../kernels/backend.ts";
import { baseShapes, freshWeights } from "../../models/decoder/architecture.ts";
import type { Tensors } from "../../models/parameters.ts";
import { toHfConfig } from "../../models/hf/config.ts";
import { llama, writePretrained } from "./models.ts";

/** In the manner of Qwen3's: a reply about to be written may open with an empty thought. */
export const THINKING = "{% for m in messages %}<|open|>{{ m.role }}\n{{ m.content }}<|close|>\n" +
  "{% endfor %}{% if add_generation_prompt %}<|open|>assistant\n" +
  "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}" +
  "{% endif %}";

/** In the manner of Llama 3's: a first token, headers, and a blank line that touches the text. */
export const HEADED = "{{ bos_token }}{% for m in messages %}<think>{{ m.role }}</think>\n\n" +
  "{{ m.content | trim }}<|close|>{% endfor %}" +
  "{% if add_generation_prompt %}{{ '<think>assistant</think>\\n\\n' }}{% endif %}";

export const NO_SYSTEM =
  "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" +
  THINKING;

/** Qwen's, which JavaScript cannot compile as it stands. */
const SPLIT = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?" +
  "[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";
const CONTROLS = ["<|open|>", "<|close|>", "<|stop|>", "<think>", "</think>"];

let shifted = 256;
/** The letter by which a byte-level tokenizer writes each byte. */
export const BYTE_LETTERS = Array.from({ length: 256 }, (_, byte) => {
  const isPrintable = (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return String.fromCodePoint(isPrintable ? byte : shifted++);
});

function tokenizerJson() {
  const merges = ["Ġ Ġ", "Ċ Ċ", "' s", "' L", "'L L", "1 2", "a c", "ac t", "act i", "acti o"]
    .concat("actio n", "Ġ t", "Ġt h", "Ġth e", ". Ċ");
  const words = [...BYTE_LETTERS, ...merges.map((pair) => pair.replace(" ", ""))];
  const byteLevel = {
    type: "ByteLevel",
    add_prefix_space: false,
    trim_offsets: false,
    use_regex: false,
  };
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  return {
    version: "1.0",
    added_tokens: CONTROLS.map((content, n) => (
      { id: words.length + n, content, special: !content.includes("think"), ...flags }
    )),
    normalizer: { type: "NFC" },
    pre_tokenizer: {
      type: "Sequence",
      pretokenizers: [
        { type: "Split", pattern: { Regex: SPLIT }, behavior: "Isolated", invert: false },
        byteLevel,
      ],
    },
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", vocab: Object.fromEntries(words.map((word, id) => [word, id])), merges },
  };
}

/** Writes the folder and returns it. Its vocabulary is padded, as real ones are. */
export async function writeChatModel(
  folder: string,
  chat_template = THINKING,
  format?: WeightFormat,
  edit?: (tensors: Tensors) => void,
) {
  const architecture = { ...llama, vocabulary: 280, width: 32, layers: 1, maxPositions: 2048 };
  const tokenizer = tokenizerJson();
  const save = (name: string, value: unknown) =>
    Deno.writeTextFileSync(join(folder, name), JSON.stringify(value));
  const tensors = freshWeights(baseShapes(architecture), 1);
  edit?.(tensors);
  await writePretrained(folder, architecture, { format, tensors });
  save("config.json", { ...toHfConfig(architecture), eos_token_id: tokenizer.added_tokens[2].id });
  save("tokenizer.json", tokenizer);
  save("tokenizer_config.json", {
    tokenizer_class: "PreTrainedTokenizerFast",
    bos_token: "<|open|>",
    eos_token: { content: "<|close|>", __type: "AddedToken" },
    chat_template,
  });
  return folder;
}
