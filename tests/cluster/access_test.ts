/** Who may join a cluster, what a worker may load, and where secrets must not go. */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { Socket } from "node:net";
import * as fc from "npm:fast-check@5.0.1";
import { Connection } from "../../trainers/workers/nats/connection.ts";
import { parseServer } from "../../trainers/workers/nats/server.ts";
import { InputError } from "../../util/errors.ts";
import { ROOT, TINY } from "../cli/support.ts";
import { assertRefused, filesIn, temporaryFolder } from "../support/folders.ts";
import { REPOSITORY } from "../support/scripts.ts";
import { LEAGUE, type Site, testWithNats } from "./support.ts";

const SECRET = "open-sesame";
const SHORT = { ...LEAGUE, iterations: 1, groups: 2 };

async function assertTurnedAway(site: Site, url: string, cause: RegExp, env = {}) {
  const worker = site.command(["worker", `--server=${url}`], env);
  assert.equal((await worker.ended).code, 2, worker.log);
  assert.match(worker.log, cause);
  assert.ok(!worker.log.includes(SECRET));
}

testWithNats("only credentials admit a worker, and no file or log holds them", async (site) => {
  await site.serve("--user=ada", `--pass=${SECRET}`);
  const withLogin = (login: string) => site.url.replace("//", `//${login}@`);
  const wrong = site.learn("wrong", { ...SHORT, cluster: withLogin("ada:guess") });
  await assertRefused(wrong, /^cannot connect to nats:\/\/127.*Authorization.*NATS_USER/);
  assert.ok(!existsSync(site.file("wrong")));

  const flags = ["--env=kuhn", "--iterations=1", "--out=run"];
  const cluster = `--cluster=${withLogin(`ada:${SECRET}`)}`;
  const learner = site.command(["train", ...TINY, ...flags, cluster]);
  await learner.says(/run folder/);
  await assertTurnedAway(site, site.url, /Authorization/);
  await assertTurnedAway(site, withLogin(`eve:${SECRET}`), /Authorization/);
  await learner.says(/no worker is taking this run's jobs[^]*worker\s+--server\s+nats:\/\/127/);
  assert.ok(!existsSync(site.file("cache")), "a worker that was turned away has the model");

  const worker = await site.worker([], { NATS_USER: "ada", NATS_PASSWORD: SECRET });
  assert.equal((await learner.ended).code, 0, learner.log);
  const files = filesIn(site.path).filter((file) => /^(run|cache)\//.test(file));
  assert.ok(files.includes("run/config.json") && files.includes("run/report.html"));
  for (const file of files) {
    const text = Deno.readTextFileSync(site.file(file));
    assert.ok(!text.includes(SECRET) && !text.includes("nats://"), file);
  }
  assert.ok(!(learner.log + worker.log).includes(SECRET));
});

testWithNats("a token and both sides' certificates go through TLS", async (site) => {
  const { success } = await new Deno.Command("openssl", {
    args: [
      ..."req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split(" "),
      ..."-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE".split(" "),
      ..."-keyout key.pem -out cert.pem".split(" "),
    ],
    cwd: site.path,
  }).output();
  assert.ok(success);
  const plain = await site.serve(`--auth=${SECRET}`), url = site.url.replace("nats", "tls");
  const env = {
    NATS_TOKEN: SECRET,
    NATS_CA: "cert.pem",
    NATS_CERT: "cert.pem",
    NATS_KEY: "key.pem",
  };
  await assertTurnedAway(site, url, /cannot connect.*tls/i, { NATS_TOKEN: SECRET });
  await plain.stop();

  // By default a handshake has two seconds, which a busy machine can miss.
  Deno.writeTextFileSync(
    site.file("tls.conf"),
    `tls { cert_file: cert.pem, key_file: key.pem, ca_file: cert.pem, verify: true, timeout: 30 }
    authorization { token: "${SECRET}", timeout: 30 }`,
  );
  await site.serve("--config=tls.conf");
  await assertTurnedAway(site, url, /cannot connect.*certificate/, { ...env, NATS_CA: "" });
  await assertTurnedAway(site, url, /NATS_CREDS must be the path/, { NATS_CREDS: SECRET });
  const misnamed = url.replace("127.0.0.1", "localhost");
  await assertTurnedAway(site, misnamed, /cannot connect.*(certificate|altnames)/, env);
  const anonymous = { ...env, NATS_CERT: "", NATS_KEY: "" };
  site.command(["worker", `--server=${misnamed},${url}`, "--backend=cpu", "--threads=1"], env);
  const flags = ["--env=kuhn", "--iterations=1", `--cluster=${url}`];
  const learner = site.command(["train", ...TINY, ...flags], env);
  await assertTurnedAway(site, url, /cannot connect.*NATS_CERT/, anonymous);
  assert.equal((await learner.ended).code, 0, learner.log);
});

testWithNats(
  "a server that is down, lacks JetStream or takes no chunk is refused at once",
  async (site) => {
    Deno.writeTextFileSync(site.file("small.conf"), "max_payload: 65536");
    const small = await site.serve("--config=small.conf");
    await assertRefused(site.learn("run", SHORT), /needs a max_payload of 262144/);
    await small.stop();
    const server = await site.serve("--jetstream=false");
    await assertRefused(site.learn("run", SHORT), /cannot use JetStream.*--jetstream/);
    await server.stop();
    await assertRefused(site.learn("run", SHORT), /cannot connect to nats:\/\/127.*refused/);
    assert.ok(!existsSync(site.file("run")));
  },
);

testWithNats("a worker loads only the modules that its command line names", async (site) => {
  await site.serve();
  const write = (name: string, exported: string) =>
    Deno.writeTextFileSync(
      site.file(name),
      `import { kuhn } from "${new URL("envs/kuhn/mod.ts", REPOSITORY)}";
      if (Deno.args[0] === "worker") console.error("imported ${name}");
      export default ${exported};`,
    );
  for (const name of ["game.ts", "copy.ts"]) write(name, `{ ...kuhn, name: "game" }`);
  write("other.ts", `{ ...kuhn, name: "game", play: (s) => kuhn.play({ ...s, seat: "first" }) }`);
  write("rival.ts", `({ actions }) => actions[0]`);
  const opponents = { [site.file("rival.ts")]: 1 };
  const run = site.learn("run", { ...SHORT, env: site.file("game.ts"), opponents });

  const cases: [string[], RegExp][] = [
    [[], /lacks the environment game\. Give it the learner's with --env/],
    [["other.ts"], /its game plays differently/],
    [["copy.ts"], /lacks the opponent rival\.ts/],
  ];
  for (const [modules, cause] of cases) {
    await using worker = await site.worker(modules.map((name) => `--env=${name}`));
    await site.warns(cause);
    await worker.says(cause);
    assert.deepEqual(worker.log.match(/(?<=imported ).*/g) ?? [], modules);
  }
  await site.worker(["--env=other.ts", "--env=copy.ts", "--opponent=rival.ts"]);
  await run;
});

testWithNats(
  "a worker plays a library's game and runs a reward only if it is given them",
  async (site) => {
    await site.serve();
    const rows = [1, 2, 3].map((n) => `q${n},a|b`);
    Deno.writeTextFileSync(site.file("rows.csv"), ["prompt,choices", ...rows].join("\n"));
    Deno.writeTextFileSync(site.file("score.py"), 'def reward(answer, row): return answer == "a"');
    const dataset = { name: "dataset", data: site.file("rows.csv"), reward: site.file("score.py") };
    const fresh = { ...SHORT, model: undefined, league: { every: 0 }, builtin: { tokens: 0 } };
    const runs = [
      site.learn("game", { ...fresh, env: "openspiel:kuhn_poker", opponents: { "cfr:5": 1 } }),
      site.learn("rows", { ...fresh, env: dataset }),
    ];
    {
      await using _bare = await site.worker(["--data=rows.csv"]);
      await site.warns(/lacks the environment kuhn_poker/);
      await site.warns(/lacks the reward score\.py\. Give it a copy with --reward/);
    }
    await site.worker(["--env=openspiel:kuhn_poker", "--data=rows.csv", "--reward=score.py"]);
    await Promise.all(runs);
  },
  !Deno.env.get("REMATCH_PYTHON"),
);

Deno.test("without --cluster nothing of NATS is loaded", async () => {
  using folder = temporaryFolder();
  const sources = filesIn(ROOT, "trainers/workers/nats/").map((file) =>
    Deno.readTextFileSync(ROOT + file)
  );
  const packages = sources.join().match(/npm:@nats-io\/[^"]+/g)!;
  const names = sources.join().matchAll(/import \{([^}]*)\} from "npm:@nats-io/g)
    .flatMap(([, list]) => list.match(/(?<!type )\b(?!type\b)\w+/g) ?? []);
  Deno.writeTextFileSync(
    folder.file("trap.js"),
    `export let ${[...new Set(names)]}; console.error("NATS was loaded"); Deno.exit(3);`,
  );
  const imports = Object.fromEntries(packages.map((name) => [name, "./trap.js"]));
  Deno.writeTextFileSync(folder.file("map.json"), JSON.stringify({ imports }));
  const train = (...flags: string[]) =>
    new Deno.Command(Deno.execPath(), {
      args: [
        ...["run", "-A", "--no-config", "--import-map=map.json", `${ROOT}cli/main.ts`, "train"],
        ...[...TINY, "--env=kuhn", "--iterations=1", ...flags],
      ],
      cwd: folder.path,
    }).output();
  assert.equal((await train()).code, 0);
  assert.equal((await train("--cluster=unused")).code, 3);
});

Deno.test("a server's URL gives its credentials, and neither its address nor an error has them", () => {
  const word = fc.string({ unit: "grapheme", minLength: 1 });
  fc.assert(
    fc.property(word, word, (user, pass) => {
      const login = [user, pass].map(encodeURIComponent);
      const address = "tls://example.test:4222",
        at = (login: string) => address.replace("//", () => `//${login}@`);
      assert.deepEqual(parseServer(at(login.join(":"))), { address, credentials: { user, pass } });
      assert.deepEqual(parseServer(at(login[0])), { address, credentials: { token: user } });
    }),
    { seed: 1 },
  );
  // A password that should have been percent-encoded, and was not.
  const noise = fc.string({ unit: fc.constantFrom(..."@:/?#%[]\\ a1,"), maxLength: 4 });
  fc.assert(
    fc.property(noise, noise, (before, after) => {
      let shown;
      try {
        shown = parseServer(`nats://ada:${before}${SECRET}${after}@example.test`).address;
      } catch (error) {
        assert.ok(error instanceof InputError);
        shown = error.message;
      }
      assert.ok(!shown.includes(SECRET), shown);
    }),
    { seed: 1, numRuns: 2000 },
  );
});

Deno.test("a list of servers has one scheme and one login, and is shown without the login", () => {
  assert.deepEqual(parseServer("tls://a:1, tls://ada:x,y@b,tls://ada:x%2Cy@[::1]:3"), {
    address: "tls://a:1,tls://b,tls://[::1]:3",
    credentials: { user: "ada", pass: "x,y" },
  });
  const cases: [string, RegExp][] = [
    ["nats://a,b", /commas between several/],
    ["nats://a:1,b:2", /commas between several/],
    ["nats://a,", /commas between several/],
    [",nats://a", /commas between several/],
    ["nats://a,http://b", /commas between several/],
    ["nats://a,tls://b", /all be tls/],
    ["nats://one@a,nats://two@b", /different credentials/],
  ];
  for (const [text, cause] of cases) assert.throws(() => parseServer(text), cause, text);
});

testWithNats("a reset of a socket that the client has let go ends no process", async (site) => {
  await site.serve();
  await using opened = await Connection.open(site.url, () => {});
  new Socket().destroy(Object.assign(new Error("read ECONNRESET"), { code: "ECONNRESET" }));
  await opened.connection.flush();
  assert.ok(await opened.manager.getAccountInfo());
});
