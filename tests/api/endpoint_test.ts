/** Evaluating a model with no run: a folder, or a mock endpoint on loopback. */

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { evaluate, type EvaluateOptions, type Message, type RecordedRollout } from "../../mod.ts";
import { refuses, succeeds, workspace as folderWith } from "../cli/support.ts";
import { writeChatModel } from "../support/chat.ts";
import { assertRefused, filesIn } from "../support/folders.ts";
import { ARMS, bandit, doors } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

type Body = { messages: Message[] } & Record<string, unknown>;
type Answer = (body: Body, request: Request) => string | Response | Promise<string | Response>;

/** A chat server. A text from `answer` is the reply, which counts as cut off if it ends in "…". */
function serve(answer: Answer, models = ["only"]) {
  const bodies: Body[] = [];
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    const { pathname } = new URL(request.url);
    if (pathname === "/v1/models") return Response.json({ data: models.map((id) => ({ id })) });
    if (pathname !== "/v1/chat/completions") return new Response("no such page", { status: 404 });
    const body = await request.json();
    bodies.push(body);
    const content = await answer(body, request);
    if (content instanceof Response) return content;
    const finish_reason = content.endsWith("…") ? "length" : "stop";
    return Response.json({ choices: [{ message: { content }, finish_reason }] });
  });
  const url = `http://127.0.0.1:${server.addr.port}`;
  return { url, bodies, [Symbol.asyncDispose]: () => server.shutdown() };
}

/** Tries the first arm that no remark rules out, and remarks on the last that it tried. */
const reflexion: Answer = ({ messages }) => {
  const said = messages.filter(({ role }) => role === "assistant").map(({ content }) => content);
  if (messages.at(-1)!.content.includes("<remark>")) {
    return `I lost. <remark>not ${said.at(-1)!.replace(/<.*?>/g, "")}</remark>`;
  }
  return `Hm. <action>${ARMS.find((arm) => !said.join().includes(`not ${arm}`))}</action>`;
};

async function withRollouts(source: Parameters<typeof evaluate>[0], options: EvaluateOptions) {
  const rollouts: RecordedRollout[] = [];
  const onRollout = (rollout: RecordedRollout) => rollouts.push(rollout);
  return { ...await evaluate(source, { threads: 1, ...options, onRollout }), rollouts };
}

function chatsIn(rollouts: readonly RecordedRollout[]) {
  return rollouts.flatMap(({ attempts }) => attempts)
    .flatMap(({ reflection, moves }) => [reflection ?? [], moves].flat()).map(({ messages }) =>
      messages
    );
}

Deno.test("an endpoint plays Reflexion beside ReAct, and its rollouts hold what it was sent", async () => {
  await using server = serve(reflexion);
  const settings = { env: doors, model: server.url, memory: "reflection" } as const;
  const { success, control, rollouts } = await withRollouts(settings, { instances: 30 });
  assert.ok(success[0] < 0.6 && success[2] === 1);
  assert.deepEqual(control.success, [success[0], success[0], success[0]]);
  assert.deepEqual(rollouts.map(({ player }) => player).lastIndexOf("agent"), 29);
  const sorted = (chats: unknown[]) => chats.map((chat) => JSON.stringify(chat)).sort();
  assert.deepEqual(
    sorted(chatsIn(rollouts)),
    sorted(server.bodies.map(({ messages }) => messages)),
  );
  const blank = await evaluate(settings, { instances: 30, reflections: "blank" });
  assert.deepEqual(blank.success, control.success);
});

Deno.test("a folder needs no run, and an endpoint in its place gets the same messages", async () => {
  using space = await workspace();
  const model = await writeChatModel(space.file("chat"));
  const settings = { env: doors, model, memory: "history", attempts: 2 } as const;
  const { run, evaluation } = await space.train("run", { ...settings, iterations: 0 });
  const local = await withRollouts({ ...settings, stopOnWin: false }, { instances: 4 });
  assert.deepEqual([local.success, local.iteration], [evaluation.success, null]);

  const moves = local.rollouts.flatMap(({ attempts }) => attempts.flatMap(({ moves }) => moves));
  await using server = serve(() => moves[server.bodies.length - 1].written);
  const options = { env: doors, model: `${server.url}/v1/`, instances: 4, concurrency: 1 };
  assert.deepEqual((await withRollouts(run, options)).rollouts, local.rollouts);
  assert.equal(server.bodies[0].grammar, 'root ::= " "? ("a" | "b" | "c")');
});

Deno.test("invalid replies are counted by cause, and three in a row end an attempt", async () => {
  const replies = ["Well…", "b", "<action>z</action>"];
  await using server = serve(({ messages }) => replies[messages.length / 2 - 1]);
  const settings = { env: bandit, model: server.url, attempts: 1, timeoutReward: -1 };
  const { replies: counts, reward } = await evaluate(settings, { instances: 2 });
  assert.deepEqual([counts, reward], [{ total: 6, cutOff: 2, untagged: 2, illegal: 2 }, [-1]]);
});

Deno.test("requests are bounded and retried, and a field that is refused is left out", async () => {
  let open = 0, most = 0, failures = 2;
  await using server = serve(async (body) => {
    most = Math.max(most, ++open);
    await sleep(10);
    open--;
    if ("top_k" in body) return new Response("Unknown parameter: 'top_k'.", { status: 400 });
    if (failures-- <= 0) return "<action>b</action>";
    return new Response("", { status: failures ? 429 : 502, headers: { "retry-after": "0" } });
  });
  const { success, warnings } = await evaluate({ env: bandit, model: server.url }, {
    instances: 12,
    concurrency: 3,
  });
  assert.deepEqual([success[0], most, warnings], [1, 3, [
    "the endpoint refuses top_k, so it was left out",
  ]]);
});

Deno.test("an endpoint's faults are named, and stop the other requests", async () => {
  const attempt = (model: string, options = {}) => evaluate({ env: bandit, model }, options);
  await using several = serve(() => new Response("too long", { status: 400 }), ["x", "y"]);
  await assertRefused(attempt(several.url), /has 2 models, so name one with --model-name: x, y/);
  await assertRefused(attempt(several.url, { modelName: "y" }), /answered HTTP 400: too long/);
  assert.ok(several.bodies.length <= 4 && several.bodies[0].model === "y");
  await assertRefused(attempt(`${several.url}/v2`), /v2\/models answered HTTP 404/);
  await assertRefused(attempt(several.url.replace("//", "//me:secret@")), /takes no password/);
  await using page = serve(() => new Response("<html>"));
  await assertRefused(attempt(page.url), /the answer of .* is not valid JSON/);
});

Deno.test("the command sends only its own key, hides it, and saves rollouts in a new file", async () => {
  using space = await folderWith();
  await using server = serve((_, { headers }) => {
    const key = headers.get("authorization");
    return key === "Bearer right"
      ? "<action>bet</action>"
      : new Response(`bad ${key}`, { status: 401 });
  });
  const args = ["eval", "--env=kuhn", `--model=${server.url}`, "--instances=4", "--set=memory=none"]
    .concat("--no-solve", "--rollouts=all.jsonl");
  const withKeys = (env: Record<string, string>) => ({ cwd: space.cwd, env });
  await refuses(
    args,
    /401: bad null. Put its key in REMATCH_API_KEY/,
    withKeys({ OPENAI_API_KEY: "right" }),
  );
  await refuses(args, /401: bad Bearer \*\*\*/, withKeys({ REMATCH_API_KEY: "wrong" }));
  assert.deepEqual(filesIn(space.cwd), []);

  const { stdout } = await succeeds(args, withKeys({ REMATCH_API_KEY: "right" }));
  assert.match(stdout, /^kuhn, 4 held-out instances/);
  const lines = space.read("all.jsonl").trimEnd().split("\n").map((line) => JSON.parse(line));
  assert.deepEqual(lines.map(({ attempts }) => attempts[0].moves[0].text), Array(4).fill("bet"));
  await refuses(args, /all.jsonl exists already/, withKeys({}));
  await refuses(["eval", "--env=kuhn"], /name a run folder, or a model with --model/);
});
