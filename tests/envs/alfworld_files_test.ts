import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { type Entities, Inquiry, setFact, type Tuple } from "../../envs/alfworld/facts.ts";
import { compileGame } from "../../envs/alfworld/game.ts";
import { alfworld } from "../../envs/alfworld/mod.ts";
import type { Condition } from "../../envs/alfworld/pddl.ts";
import { type Expression, parseList, printList } from "../../envs/alfworld/sexpr.ts";
import { Solver } from "../../envs/alfworld/solver.ts";
import { RandomStream } from "../../kernels/random.ts";
import { InputError } from "../../util/errors.ts";
import { assertRefused, temporaryFolder } from "../support/folders.ts";
import { framesOf, kitchen, randomCommands, saveGame } from "./alfworld_support.ts";

const PARTS = ["pddl_domain", "grammar", "pddl_problem"] as const;
type Part = typeof PARTS[number];

function edited(part: Part, from: string, to: string) {
  assert.ok(kitchen()[part].includes(from), from);
  return { ...kitchen(), [part]: kitchen()[part].replace(from, () => to) };
}

const withSymbols = (symbols: object) => ({
  ...kitchen(),
  grammar: `${kitchen().grammar}\ngrammar :: """${JSON.stringify(symbols)}""";`,
});

Deno.test("a broken ALFWorld file is refused with its name and the cause", async () => {
  using folder = temporaryFolder();
  const many = (count: number, word: (n: number) => string) =>
    Array.from({ length: count }, (_, n) => word(n)).join(" ");
  const doubling = Object.fromEntries(
    Array.from(
      { length: 30 },
      (_, n) => [n ? `s${n}` : "task", [{ rhs: `#s${n + 1}##s${n + 1}#` }]],
    ),
  );
  const cases: [object, RegExp][] = [
    [{ ...kitchen(), grammar: undefined }, /grammar: .*expected string/],
    [{ ...kitchen(), pddl_problem: " ".repeat(2 ** 21) }, /characters, and the limit is 2097152/],
    [{ ...kitchen(), pddl_domain: "(".repeat(1e6) }, /pddl_domain: it is nested more than 32 deep/],
    [{ ...kitchen(), pddl_domain: kitchen().pddl_problem }, /expected \(define \(domain/],
    [edited("pddl_domain", "(checked ?a))", "(checked ?a)"), /"\(" is never closed/],
    [edited("pddl_domain", "(checked ?a)", "(checked ?b)"), /"\?b" is not declared/],
    [edited("pddl_domain", "(:types", "(:types agent - a a - agent) (:x"), /types are nested/],
    [edited("pddl_domain", "()", `(and ${many(300, () => "(p)")})`), /more than 256 parts/],
    [
      edited("pddl_domain", "(?a - agent)", `(?a ${many(30, (n) => `?v${n}`)})`),
      /2000000 operations/,
    ],
    [edited("pddl_problem", "(:goal", "(:wish"), /pddl_problem: it has no :goal/],
    [edited("pddl_problem", "(pickupable Egg_bar_a)", "(pickupable Ham)"), /"ham" is not declared/],
    [edited("pddl_problem", "agent1", many(5000, (n) => `a${n}`)), /more than 4096 objects/],
    [edited("grammar", "action look", "action peek"), /grammar: it has no action "look"/],
    [edited("grammar", "{r.indefinite}", "{__import__('os')}"), /grammar: cannot read "__import__/],
    [edited("grammar", "#task#", "#job#"), /has no symbol "job"/],
    [withSymbols({ task: [{ rhs: "{x.name}" }] }), /variable "x" stands for nothing/],
    [withSymbols({ task: [{ rhs: "#task#" }] }), /"task" is nested more than 32 deep/],
    [withSymbols({ ...doubling, s30: [{ rhs: "ha" }] }), /2000000 operations/],
    [withSymbols({ task: [{ rhs: "a".repeat(2 ** 17) }] }), /more than 131072 characters/],
  ];
  for (const [file, cause] of cases) {
    const data = saveGame(folder.file("broken.tw-pddl"), file);
    await assertRefused(alfworld({ data }), new RegExp(`broken\\.tw-pddl.*${cause.source}`));
  }
});

Deno.test("an ALFWorld file plays the same with other line ends and PDDL in capitals", () => {
  const clean = compileGame(kitchen(), "clean"), commands = randomCommands(clean, 1, 60);
  for (const end of ["\r\n", "\r"]) {
    const file = kitchen();
    for (const part of PARTS) file[part] = file[part].replaceAll("\n", end);
    file.pddl_domain = file.pddl_domain.toUpperCase();
    assert.deepEqual(framesOf(compileGame(file, "saved"), commands), framesOf(clean, commands));
  }
});

Deno.test("a damaged ALFWorld file plays, or is refused by name", async () => {
  const junk = fc.string({ unit: fc.constantFrom(..."()[]{}#|&:;,?-=\"'\\ \nar1"), maxLength: 4 });
  let refused = 0;
  await fc.assert(
    fc.property(fc.constantFrom(...PARTS), fc.nat(9999), fc.nat(12), junk, (part, n, cut, text) => {
      const whole = kitchen()[part], at = n % whole.length;
      const file = { ...kitchen(), [part]: whole.slice(0, at) + text + whole.slice(at + cut) };
      try {
        const game = compileGame(file, "damaged");
        for (let position = game.start, step = 0; step < 8; step++) {
          position = game.step(
            position,
            position.commands[(n + step) % position.commands.length] ?? "",
          );
        }
      } catch (error) {
        assert.ok(error instanceof InputError && error.message.startsWith("damaged: "), `${error}`);
        assert.ok(
          !(error.cause instanceof TypeError || error.cause instanceof RangeError),
          `${error}`,
        );
        refused++;
      }
    }),
    { seed: 1, numRuns: 600 },
  );
  assert.ok(refused > 100 && refused < 600, `${refused} refused`);
});

Deno.test("a printed list is read back as it was", async () => {
  const { list } = fc.letrec<{ list: Expression[]; item: Expression }>((tie) => ({
    list: fc.array(tie("item"), { maxLength: 4 }),
    item: fc.oneof({ maxDepth: 5 }, fc.stringMatching(/^[a-z?:=_-]{1,6}$/), tie("list")),
  }));
  await fc.assert(
    fc.property(list, (list) => {
      assert.deepEqual(parseList(printList(list).replaceAll(" ", " ; (note\n")), list);
    }),
    { seed: 1 },
  );
});

Deno.test("the solver finds what trying every assignment finds", async () => {
  const ALL = [0, 1, 2], types = [["a", "object"], ["a", "object"], ["b", "object"]];
  const members = new Map([["a", [0, 1]], ["b", [2]], ["object", ALL]]);
  const ids = ["x", "y", "z"], numbers = new Map(ids.map((id, at) => [id, at]));
  const entities: Entities = { ids, names: ids, numbers, types, members };

  // Each quantifier takes a new slot from `slotTypes`, as the parser's do.
  const formula = (
    draw: () => number,
    scope: number[],
    slotTypes: string[],
    depth: number,
  ): Condition => {
    const kind = depth === 0 ? 0 : draw() % 5;
    const part = (inner = scope) => formula(draw, inner, slotTypes, depth - 1);
    const term = () => [...scope, ...scope, "y"][draw() % (2 * scope.length + 1)];
    if (kind === 0) {
      return { kind: "atom", predicate: ["p", "q", "p", "="][draw() % 4], terms: [term(), term()] };
    }
    if (kind === 1) return { kind: "not", part: part() };
    if (kind < 4) return { kind: kind === 2 ? "and" : "or", parts: [part(), part()] };
    const slot = slotTypes.push(["a", "b", "object"][draw() % 3]) - 1;
    return { kind: "exists", slots: [slot], part: part([...scope, slot]) };
  };

  await fc.assert(
    fc.property(fc.noBias(fc.nat()), (seed) => {
      const random = new RandomStream(seed);
      const draw = () => random.int(10_000), slotTypes = ["a", "object"];
      const condition = formula(draw, [0, 1], slotTypes, 4);
      const facts = new Map<string, readonly Tuple[]>(), truths = new Set<string>();
      for (let count = 0; count < 8; count++) {
        const predicate = draw() % 2 ? "p" : "q", tuple = [draw() % 3, draw() % 3];
        setFact(facts, predicate, tuple, true);
        truths.add(predicate + tuple);
      }
      const isTrue = (c: Condition, values: Record<number, number>): boolean => {
        if (c.kind === "atom") {
          const [a, b] = c.terms.map((term) => typeof term === "string" ? 1 : values[term]);
          return c.predicate === "=" ? a === b : truths.has(c.predicate + [a, b]);
        }
        if (c.kind === "not") return !isTrue(c.part, values);
        if (c.kind !== "exists") {
          return c.parts[c.kind === "and" ? "every" : "some"]((p) => isTrue(p, values));
        }
        const [slot] = c.slots;
        return members.get(slotTypes[slot])!.some((one) =>
          isTrue(c.part, { ...values, [slot]: one })
        );
      };
      const found = new Set<string>();
      new Solver(slotTypes, new Set("p")).search([condition], [], [0, 1], ({ values }) => {
        found.add(`${values[0]},${values[1]}`);
        return false;
      })(new Inquiry(entities, facts));
      const pairs = [0, 1].flatMap((a) => ALL.map((b) => [a, b]));
      assert.deepEqual(
        [...found].sort(),
        pairs.filter((pair) => isTrue(condition, pair)).map(String),
      );
    }),
    { seed: 1, numRuns: 500 },
  );
});
