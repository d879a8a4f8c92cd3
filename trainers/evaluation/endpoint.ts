/** A model behind an OpenAI-compatible endpoint, such as llama.cpp's server, vLLM or Ollama. */

import { z } from "npm:zod@4.6.7";
import { isFreeText } from "../../envs/turns.ts";
import {
  baseAddress,
  fetchText,
  NetworkError,
  publicAddress,
  type RequestOptions,
} from "../../util/download.ts";
import { InputError } from "../../util/errors.ts";
import { parseJson } from "../../util/schema.ts";
import type { Written } from "../rollout/prompts.ts";
import type { Completion, RemoteModel } from "../rollout/remote_player.ts";
import { toGrammar } from "./grammar.ts";

const KEY_VARIABLE = "REMATCH_API_KEY";
/** A whole reply arrives at once, and a large model on a CPU may take minutes over it. */
const WAIT_SECONDS = 600;
const MAX_SHOWN_LETTERS = 400;

/** The fields without which a request means nothing. A server may refuse any other. */
const REQUIRED_FIELDS = ["model", "messages", "max_completion_tokens"];

/** llama.cpp fails on a reply that is not valid UTF-8, and then quotes it in its error. */
const UNPARSED_REPLY = /"Failed to parse input at pos \d+: ((?:[^"\\]|\\.)*)"/;

const modelsSchema = z.object({ data: z.array(z.object({ id: z.string() })) });
const completionSchema = z.object({
  choices: z.array(z.object({
    message: z.object({ content: z.string().nullish(), reasoning_content: z.string().nullish() }),
    finish_reason: z.string().nullish(),
  })).min(1),
  usage: z.object({ completion_tokens: z.number() }).nullish(),
});

export interface EndpointOptions extends Pick<RequestOptions, "signal" | "onWarning"> {
  /** The model's name on the server. It may be left out if the server has only one. */
  name?: string;
  concurrency: number;
  thinking: boolean;
  /** Is told of each field that the server refuses, which may change the results. */
  onRefusal(message: string): void;
}

export function isEndpoint(model: unknown): model is string {
  return typeof model === "string" && /^https?:\/\//i.test(model);
}

/** The server has answered a request with an error of the 4xx kind. */
class RefusedError extends InputError {
  constructor(message: string, readonly status: number, readonly body: string) {
    super(message);
  }
}

export class Endpoint implements RemoteModel {
  readonly concurrency: number;
  readonly #base: URL;
  readonly #key?: string;
  /** Stops the other requests once one has failed. */
  readonly #failure = new AbortController();
  readonly #refusedFields = new Set<string>();
  #name = "";

  private constructor(address: string, private readonly options: EndpointOptions) {
    const base = baseAddress(address.replace(/\/chat\/completions\/*$/, ""), "an endpoint");
    if (base.username || base.password || base.search) {
      throw new InputError(`an endpoint's address takes no password or query: set ${KEY_VARIABLE}`);
    }
    this.#base = base.pathname === "/" ? new URL("v1/", base) : base;
    // OpenAI's key is in many people's environment, and must not reach any other server.
    const isOpenAi = base.origin === "https://api.openai.com";
    const key = Deno.env.get(KEY_VARIABLE) || (isOpenAi ? Deno.env.get("OPENAI_API_KEY") : "");
    this.#key = key?.trim() || undefined;
    if (this.#key && /[^!-~]/.test(this.#key)) {
      throw new InputError("the endpoint's key holds a space or a letter that no key has");
    }
    this.concurrency = options.concurrency;
  }

  /** `address` is the base of the API, such as `http://127.0.0.1:8080/v1`. */
  static async open(address: string, options: EndpointOptions): Promise<Endpoint> {
    const endpoint = new Endpoint(address, options);
    endpoint.#name = options.name ?? await endpoint.#findOnlyModel();
    return endpoint;
  }

  async complete(request: Completion): Promise<Written & { tokens: number }> {
    try {
      const { choices: [{ message, finish_reason }], usage } = await this.#post(
        this.#describe(request),
      );
      const thought = message.reasoning_content && `<think>${message.reasoning_content}</think>`;
      return {
        text: (request.turn ? "" : thought ?? "") + (message.content ?? ""),
        isCutOff: finish_reason === "length",
        tokens: usage?.completion_tokens ?? 0,
      };
    } catch (error) {
      this.#failure.abort(error);
      throw error;
    }
  }

  #describe({ messages, maxTokens, sampling, seed, turn }: Completion): Record<string, unknown> {
    return {
      model: this.#name,
      messages,
      max_completion_tokens: maxTokens,
      max_tokens: maxTokens,
      temperature: sampling.temperature,
      top_p: sampling.topP,
      seed,
      // These are not OpenAI's. They make llama.cpp, and in part vLLM, sample as Rematch does.
      top_k: sampling.topK,
      min_p: 0,
      samplers: ["temperature", "top_k", "top_p"],
      chat_template_kwargs: { enable_thinking: this.options.thinking },
      ...turn && !isFreeText(turn) && { grammar: toGrammar(turn) },
    };
  }

  /** Asks for a completion. A field that the server refuses by name is left out from then on. */
  async #post(fields: Record<string, unknown>): Promise<z.infer<typeof completionSchema>> {
    const refused = this.#refusedFields,
      sent = Object.keys(fields).filter((key) => !refused.has(key));
    try {
      const body = Object.fromEntries(sent.map((key) => [key, fields[key]]));
      return await this.#ask(completionSchema, "chat/completions", body);
    } catch (error) {
      if (!(error instanceof RefusedError) || ![400, 422].includes(error.status)) throw error;
      const named = sent.filter((key) =>
        !REQUIRED_FIELDS.includes(key) && new RegExp(`\\b${key}\\b`).test(error.body)
      );
      if (named.length === 0) throw error;
      for (const key of named.filter((key) => !refused.has(key))) {
        refused.add(key);
        this.options.onRefusal(`the endpoint refuses ${key}, so it was left out`);
      }
      return await this.#post(fields);
    }
  }

  async #findOnlyModel(): Promise<string> {
    const names = (await this.#ask(modelsSchema, "models")).data.map(({ id }) => id);
    if (names.length === 1) return names[0];
    throw new InputError(
      `${publicAddress(this.#base)} has ${names.length} models, so name one with --model-name: ` +
        names.join(", ").slice(0, MAX_SHOWN_LETTERS),
    );
  }

  #ask<T>(schema: z.ZodType<T>, path: string, json?: object): Promise<T> {
    const url = new URL(path, this.#base), token = this.#key, { signal, onWarning } = this.options;
    const read = (status: number, text: string): T => {
      if (status < 300) return parseJson(schema, text, `the answer of ${publicAddress(url)}`);
      const unparsed = status === 500 && UNPARSED_REPLY.exec(text);
      if (unparsed) {
        return schema.parse({
          choices: [{ message: { content: JSON.parse(`"${unparsed[1]}"`) } }],
        });
      }
      const shown = (token ? text.replaceAll(token, "***") : text).slice(0, MAX_SHOWN_LETTERS);
      const hint = status === 401 || status === 403 ? `. Put its key in ${KEY_VARIABLE}` : "";
      const message = `${publicAddress(url)} answered HTTP ${status}: ${shown.trim()}${hint}`;
      throw status === 500 ? new NetworkError(message) : new RefusedError(message, status, text);
    };
    return fetchText(url, json, read, {
      token,
      onWarning,
      signal: AbortSignal.any([this.#failure.signal, ...signal ? [signal] : []]),
      stallSeconds: WAIT_SECONDS,
    });
  }
}
