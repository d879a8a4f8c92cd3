/** The model card of an export, and the Python that plays its agent. */

import { basename, isAbsolute, join } from "node:path";
import { GGUF_FILE } from "../../../models/gguf/export.ts";
import { exists, readUtf8, writeAtomically, writeJson } from "../../../util/fs.ts";
import { withoutControls } from "../../../util/text.ts";
import { portableName } from "../../config/paths.ts";
import { EVALUATION_SAMPLING } from "../../evaluation/evaluate_model.ts";
import { TIMEOUT } from "../../rollout/attempts.ts";
import { MAX_TAGGED_ACTIONS, REFUSAL } from "../../rollout/prompts.ts";
import { RULES_FILE, type RunFolder } from "../folder.ts";
import { baseReference, type SavedAgent } from "../saved_agent.ts";
import chatAgent from "./agent.py" with { type: "text" };
import { code, codeBlock } from "./markdown.ts";
import { describePrompts, listExampleChats, type PromptSource } from "./prompt_format.ts";
import { describeResults } from "./results.ts";

/** What an export's folder holds. */
export interface Contents {
  kind: "adapter" | "model" | "gguf";
  dtype: string;
}

const KINDS = { adapter: "a PEFT adapter", model: "a model for transformers", gguf: "a GGUF file" };
/** What stands for the rules of a run that an earlier release saved, which did not record them. */
const UNKNOWN_RULES = "{rules}";

/** Writes README.md, agent.py and agent.json into `out`. Returns what the user must be told. */
export async function writeModelCard(
  out: string,
  run: RunFolder,
  agent: SavedAgent,
  contents: Contents,
): Promise<string[]> {
  const { config, base, iteration } = agent, hasRules = await exists(run.file(RULES_FILE));
  const rules = hasRules ? await readUtf8(run.file(RULES_FILE)) : UNKNOWN_RULES;
  const sections = [
    describeAgent(agent, contents),
    "## Results",
    await describeResults(run, iteration),
  ];
  if (base.kind === "pretrained") {
    const source = { config, rules, tokenizer: base.tokenizer };
    sections.push(
      "## Playing it",
      describeLoop(contents),
      "## Prompt format",
      describeFormat(source),
    );
    await writeAtomically(join(out, "agent.py"), chatAgent);
    await writeJson(join(out, "agent.json"), describePrompts(source));
  }
  await writeAtomically(join(out, "README.md"), `${withoutControls(sections.join("\n\n"))}\n`);
  return hasRules ? [] : [
    `the run did not record its environment's rules: put them in place of ${UNKNOWN_RULES} in ` +
    "agent.json and README.md, or resume the run and export it again",
  ];
}

/** Writes the hub's metadata, the title and a summary. Of a local path it gives only the last name. */
function describeAgent({ config, base, iteration }: SavedAgent, { kind, dtype }: Contents): string {
  const { name = "", revision = "" } = base.kind === "pretrained"
    ? baseReference(config, base)
    : {};
  const origin = name
    ? code(isAbsolute(name) ? basename(name) : `${name}@${revision}`)
    : "Rematch's built-in model";
  const metadata = [
    "pipeline_tag: text-generation",
    `library_name: ${{ adapter: "peft", model: "transformers", gguf: "gguf" }[kind]}`,
    "tags: [rematch, reinforcement-learning]",
    ...revision ? [`base_model: ${name}`] : [],
  ];
  const length = iteration === null
    ? ""
    : ` for ${iteration} iteration${iteration === 1 ? "" : "s"}`;
  return [
    ["---", ...metadata, "---"].join("\n"),
    `# An agent for ${code(portableName(config.env.name))}`,
    `Rematch trained ${origin}${length} with ${
      code(portableName(config.method))
    }, on rollouts of ` +
    `up to ${config.attempts} attempts. This folder holds it as ${KINDS[kind]}, in ${dtype}.`,
  ].join("\n\n");
}

function describeLoop({ kind }: Contents): string {
  const model = kind === "gguf" ? "server_model" : "local_model";
  const needs = kind === "gguf"
    ? `Start \`llama-server -m ${GGUF_FILE}\`. \`agent.py\` then needs only Python 3.10.`
    : `\`agent.py\` needs \`pip install torch transformers${kind === "adapter" ? " peft" : ""}\`.`;
  const loop = `from agent import Agent, ${model}


def play(env, model, attempts=3, task=""):
    """env.reset() and env.step(action) return a text and the legal actions: None at the end."""
    agent = Agent(model, task)
    for _ in range(attempts):
        observation, actions = env.reset()
        while actions is not None:
            action = agent.act(observation, actions)
            observation, actions = env.step(action) if action else ("${TIMEOUT.full}", None)
        print(agent.reflect(observation))`;
  const ollama = `For Ollama, write \`FROM ./${GGUF_FILE}\` in a \`Modelfile\`, and run ` +
    "`ollama create agent`.";
  return [
    `${needs} With this loop in the same folder, call \`play(env, ${model}())\`:`,
    codeBlock("python", loop),
    ...kind === "gguf" ? [ollama] : [],
  ].join("\n\n");
}

function describeFormat(source: PromptSource): string {
  const { mode, memory, replyTokens, reflection, contextTokens } = source.config;
  const { temperature, topK, topP } = EVALUATION_SAMPLING;
  const examples = listExampleChats(source).map((chat) =>
    codeBlock("text", chat.map(({ role, content }) => `[${role}]\n${content}`).join("\n\n"))
  );
  const notes = [
    "The legal actions are listed only when they change, and an empty line is left out.",
    ...mode === "choose" ? ["Decoding is held to the legal actions."] : [
      `More than ${MAX_TAGGED_ACTIONS} actions are listed as \`Actions: a | b | …\`.`,
      `A reply may reason first, and has at most ${replyTokens} tokens. Its last pair of tags ` +
      "counts, and later turns see only that.",
      `After a reply with no legal action, the next observation is ${code(REFUSAL)}`,
    ],
    `A reflection has at most ${reflection.maxTokens} tokens.`,
    `Evaluation samples at temperature ${temperature}, then top-k ${topK}, then top-p ${topP}.`,
    `In training, a chat of over ${contextTokens} tokens lost its oldest turns. \`agent.py\` keeps all.`,
  ];
  return [
    `The agent was trained in \`${mode}\` mode with the memory \`${memory}\`, on these messages in ` +
    "its chat template. Text in braces comes from the environment or the agent.",
    examples.join("\n\nThe next attempt starts a new chat:\n\n"),
    notes.map((note) => `- ${note}`).join("\n"),
  ].join("\n\n");
}
