/** Finds WebShop's files and loads the products and their instructions. */

import { basename, dirname, join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";
import { validate } from "../../util/schema.ts";
import { readEntries } from "./entries.ts";
import { type Product, productOf, recordSchema } from "./product.ts";

const CATALOGUES = ["items_shuffle_1000.json", "items_shuffle.json"];
const ATTRIBUTES = ["items_ins_v2.json", "items_ins_v2_1000.json"];
const HUMAN = ["items_human_ins.json"];
const MAX_ASIN_LENGTH = 10;

export type GoalKind = "synthetic" | "human";

/** A shopper's request for a product. */
export interface Instruction {
  product: Product;
  text: string;
  attributes: readonly string[];
  /** A person's option values. A synthetic instruction has none: it stands for every combination. */
  options?: readonly string[];
}

export interface Catalogue {
  /** The file that the instructions came from. */
  source: string;
  products: readonly Product[];
  /** The instructions, in the order of their products. */
  instructions: readonly Instruction[];
}

const texts = z.array(z.string());
const attributesSchema = z.object({
  attributes: texts.default([]),
  instruction: z.string().nullish(),
  instruction_attributes: texts.nullish(),
}).refine(
  (entry) => typeof entry.instruction !== "string" || !!entry.instruction_attributes?.length,
  "an instruction needs instruction_attributes",
);
const humanSchema = z.array(
  z.object({ instruction: z.string(), instruction_attributes: texts, instruction_options: texts }),
);

/** `data` is a folder, or a catalogue file with the other files beside it. */
export async function loadCatalogue(data: string, kind: GoalKind): Promise<Catalogue> {
  const info = await Deno.stat(data).catch(() => {
    throw new InputError(`cannot read ${data}: no such file or folder. ${HOW_TO_GET}`);
  });
  const catalogue = info.isDirectory ? await findIn(data, CATALOGUES) : data;
  const folder = dirname(catalogue), name = basename(catalogue);
  const twin = name.startsWith("items_shuffle") ? [name.replace("shuffle", "ins_v2")] : [];
  const attributes = await findIn(folder, [...new Set([...twin, ...ATTRIBUTES])]);
  const source = kind === "human" ? await findIn(folder, HUMAN) : attributes;

  const products = await readProducts(catalogue);
  const synthetic = await readAttributes(attributes, products);
  const byAsin = kind === "human" ? await readHuman(source, products) : synthetic;
  const instructions = [...products.keys()].flatMap((asin) => byAsin.get(asin) ?? []);
  if (instructions.length === 0) {
    throw new InputError(`${source} has no instruction for any product of ${catalogue}`);
  }
  return { source, products: [...products.values()], instructions };
}

const HOW_TO_GET = `"deno task data webshop" downloads WebShop's files`;

async function findIn(folder: string, names: readonly string[]): Promise<string> {
  for (const name of names) if (await exists(join(folder, name))) return join(folder, name);
  throw new InputError(`${folder} has no ${names.join(" or ")}. ${HOW_TO_GET}`);
}

async function readProducts(path: string): Promise<Map<string, Product>> {
  const products = new Map<string, Product>();
  await readEntries(path, "array", (value, index) => {
    const asin = (value as { asin?: unknown } | null)?.asin;
    const isDropped = typeof asin === "string" &&
      (asin === "nan" || asin.length > MAX_ASIN_LENGTH || products.has(asin));
    if (isDropped) return;
    const record = validate(recordSchema, value, `${path}, product ${Number(index) + 1}`);
    products.set(record.asin, productOf(record));
  });
  if (products.size === 0) throw new InputError(`${path} has no products`);
  return products;
}

/** Gives the products their attributes, and returns the synthetic instructions. */
async function readAttributes(
  path: string,
  products: ReadonlyMap<string, Product>,
): Promise<Map<string, Instruction[]>> {
  const found = new Map<string, Instruction[]>();
  let matched = 0;
  await readEntries(path, "object", (value, asin) => {
    const product = products.get(String(asin));
    if (!product) return;
    const entry = validate(attributesSchema, value, `${path}, ${asin}`);
    matched++;
    product.attributes = entry.attributes;
    if (typeof entry.instruction !== "string") return;
    found.set(product.asin, [
      { product, text: entry.instruction, attributes: entry.instruction_attributes! },
    ]);
  });
  if (matched === 0) throw new InputError(`${path} describes none of the catalogue's products`);
  return found;
}

async function readHuman(
  path: string,
  products: ReadonlyMap<string, Product>,
): Promise<Map<string, Instruction[]>> {
  const found = new Map<string, Instruction[]>();
  await readEntries(path, "object", (value, asin) => {
    const product = products.get(String(asin));
    if (!product) return;
    const instructions = validate(humanSchema, value, `${path}, ${asin}`).map((entry) => ({
      product,
      text: entry.instruction.replace(/^\.+|(?<!\.)\.+$/g, ""),
      attributes: entry.instruction_attributes,
      options: entry.instruction_options,
    }));
    found.set(product.asin, instructions.filter(({ attributes }) => attributes.length > 0));
  });
  return found;
}
