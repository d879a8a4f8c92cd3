import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import * as fc from "npm:fast-check@5.0.1";
import { download, type DownloadOptions } from "../../util/download.ts";
import { type Served, serveFiles } from "../support/file_server.ts";
import { assertRefused, filesIn, temporaryFolder } from "../support/folders.ts";

const body = Array.from({ length: 2000 }, (_, index) => index).join(" ");
const checksum = createHash("sha256").update(body).digest("hex");

/** Gives the replies in turn, and the last one from then on. */
function scripted(...replies: (Served | Response | number)[]) {
  const folder = temporaryFolder(), path = folder.file("file");
  const server = serveFiles(() => {
    const next = replies.length > 1 ? replies.shift()! : replies[0];
    return typeof next === "number" ? new Response(null, { status: next }) : next;
  });
  return {
    path,
    files: () => filesIn(folder.path).filter((name) => !name.endsWith(".lock")),
    text: () => Deno.readTextFileSync(path),
    ranges: () => server.requests.map(({ headers }) => headers.get("range")),
    get: (options: Partial<DownloadOptions> = {}) =>
      download(new URL(`${server.origin}/file?key=secret`), path, {
        maxBytes: 1e6,
        retrySeconds: 0.001,
        ...options,
      }),
    async [Symbol.asyncDispose]() {
      await server[Symbol.asyncDispose]();
      folder[Symbol.dispose]();
    },
  };
}

Deno.test("wherever a download is cut, it ends whole, and is never half there", async () => {
  const cuts = fc.array(fc.integer({ min: 500, max: 1400 }), { minLength: 1, maxLength: 6 });
  await fc.assert(
    fc.asyncProperty(cuts, fc.boolean(), async (cuts, isKnown) => {
      const whole = { body, headers: { etag: `"1"` } };
      await using site = scripted(...cuts.map((cutAfter) => ({ ...whole, cutAfter })), whole);
      let last: number[] = [];
      await site.get({
        checksum: isKnown ? checksum : undefined,
        onProgress(...progress) {
          assert.ok(!existsSync(site.path));
          last = progress;
        },
      });
      assert.equal(site.text(), body);
      assert.deepEqual(last, [body.length, body.length]);
      assert.match(site.ranges().at(-1)!, /^bytes=[1-9]/);
      assert.deepEqual(site.files(), ["file"]);
    }),
    { seed: 1, numRuns: 8 },
  );
});

Deno.test("parts of different files are never joined", async () => {
  const old = { body: "x".repeat(5000), cutAfter: 100 };
  const cases: Served[][] = [
    [{ ...old, headers: { etag: `"1"` } }, { body, headers: { etag: `"2"` } }],
    [{ ...old, headers: { etag: `"1"` } }, { body, ignoresRange: true }],
    [old, { body }],
  ];
  for (const replies of cases) {
    await using site = scripted(...replies);
    await site.get();
    assert.equal(site.text(), body);
  }
});

Deno.test("a draft that is whole is kept, and one that is damaged is fetched again", async () => {
  for (const [draft, requests] of [[body, 1], ["junk", 2], [`${body}junk`, 2]] as const) {
    await using site = scripted({ body });
    await Deno.writeTextFile(`${site.path}.incomplete`, draft);
    await site.get({ checksum });
    assert.equal(site.text(), body);
    assert.equal(site.ranges().length, requests);
  }
});

Deno.test("a busy or silent server is tried again, and a stopped download resumes", async () => {
  await using site = scripted(503, { body, stallAfter: 10 }, { body, stallAfter: 10 }, { body });
  const stop = new AbortController();
  const onProgress = (done: number) => void (done === 20 && stop.abort("stopped"));
  await assert.rejects(
    site.get({ checksum, stallSeconds: 0.5, onProgress, signal: stop.signal }),
    (reason) => reason === "stopped",
  );
  await site.get({ checksum });
  assert.equal(site.text(), body);
  assert.equal(site.ranges().at(-1), "bytes=20-");
});

Deno.test("a download that cannot succeed is refused with its cause, and leaves no file", async () => {
  const cases: [Served | number, Partial<DownloadOptions>, RegExp][] = [
    [404, {}, /\/file: HTTP 404$/],
    [500, {}, /\/file: HTTP 500$/],
    [{ body: "other" }, { checksum }, /\/file does not match its checksum/],
    [{ body }, { maxBytes: 100 }, /larger than the limit of 100 bytes/],
    [{ body, cutAfter: 10 }, {}, /^cannot fetch (?!.*secret)/],
  ];
  for (const [reply, options, cause] of cases) {
    await using site = scripted(reply);
    await assertRefused(site.get(options), cause);
    assert.ok(!existsSync(site.path));
  }
});

Deno.test("two downloads of one file make one request", async () => {
  await using site = scripted({ body });
  await Promise.all([site.get(), site.get()]);
  assert.equal(site.text(), body);
  assert.equal(site.ranges().length, 1);
});

Deno.test("a rate limit is waited out for as long as the server asks, however it says so", async () => {
  const date = "Tue, 01 Jan 2030 00:00:00 GMT";
  const cases: [number, Record<string, string>, number][] = [
    [429, { "retry-after": "120" }, 120],
    [503, { "retry-after": date.replace("00:00:00", "00:01:30"), date }, 90],
    [429, { ratelimit: '"resolvers";r=0;t=45' }, 45],
    [429, { "retry-after": "soon" }, 10],
  ];
  for (const [status, headers, seconds] of cases) {
    await using site = scripted(new Response(null, { status, headers }));
    const stop = new AbortController();
    const onWarning = (message: string) => stop.abort(new Error(message));
    await assert.rejects(
      site.get({ retrySeconds: undefined, onWarning, signal: stop.signal }),
      new RegExp(`HTTP ${status}.*Trying again in ${seconds} s$`),
    );
  }
  await using site = scripted(
    new Response(null, { status: 429, headers: { "retry-after": "3600" } }),
  );
  await assertRefused(site.get(), /too many requests. Try again in 60 minutes/);
});
