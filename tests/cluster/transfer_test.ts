/** Blobs cross a slow or breaking network whole, and a run outlasts the loss of a node. */

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { join } from "node:path";
import { BlobStore, CHUNK_BYTES, Missing } from "../../trainers/workers/nats/blob_store.ts";
import { Connection } from "../../trainers/workers/nats/connection.ts";
import { hashContent, type RunManifest } from "../../trainers/workers/nats/messages.ts";
import { cacheModel } from "../../trainers/workers/nats/model_cache.ts";
import { filesIn } from "../support/folders.ts";
import { testWithNats, until, writeStallingKuhn } from "./support.ts";

const MIB = 2 ** 20;

function seededBytes(size: number): Uint8Array {
  return createHash("shake128", { outputLength: size }).update("seed").digest();
}

async function openStore(url: string) {
  const connection = await Connection.open(url, () => {});
  const store = new BlobStore(connection, "rematch.test");
  await store.create();
  return { store, connection, [Symbol.asyncDispose]: () => connection[Symbol.asyncDispose]() };
}

testWithNats("a slow reader is not cut off, however large the blob", async (site) => {
  // The server drops a client that is this far behind. The default is 64 MB.
  Deno.writeTextFileSync(site.file("strict.conf"), "max_pending: 5MB");
  const server = await site.serve("--config=strict.conf"), proxy = site.proxy();
  await using learner = await openStore(site.url), worker = await openStore(proxy.url);
  const bytes = seededBytes(24 * MIB), content = hashContent(bytes);
  await learner.store.put(content.hash, bytes);
  proxy.bytesPerSecond = 16 * MIB;
  assert.equal(Buffer.compare(await worker.store.get(content), bytes), 0);
  assert.doesNotMatch(server.log, /slow consumer/i);
  assert.equal(proxy.connections, 1);
});

testWithNats("uploads and downloads resume where a connection broke", async (site) => {
  await site.serve();
  const proxy = site.proxy(), bytes = seededBytes(2 * MIB + 5), content = hashContent(bytes);
  await using worker = await openStore(proxy.url);
  proxy.cutAfterBytes = MIB;
  await worker.store.put(content.hash, ReadableStream.from([bytes.slice(0, 7), bytes.slice(7)]));
  assert.equal(Buffer.compare(await worker.store.get(content), bytes), 0);
  assert.ok(proxy.connections >= 4);
});

testWithNats("a blob of any size returns whole, and a damaged one is deleted", async (site) => {
  await site.serve();
  await using opened = await openStore(site.url);
  const { store, connection } = opened;
  for (const size of [0, 1, CHUNK_BYTES, 3 * CHUNK_BYTES - 1]) {
    const bytes = seededBytes(size + 1).subarray(1);
    await store.put("blob", bytes);
    assert.equal(Buffer.compare(await store.get(hashContent(bytes), "blob"), bytes), 0);
  }
  const bytes = seededBytes(3 * CHUNK_BYTES), filter = "rematch.test.blob.1";
  const damages = [
    () => connection.manager.streams.purge("rematch_test", { filter }),
    () => connection.client.publish(filter, new Uint8Array(CHUNK_BYTES)),
    () => connection.client.publish(filter, new Uint8Array(CHUNK_BYTES + 1)),
  ];
  for (const damage of damages) {
    await store.put("blob", bytes);
    await damage();
    await assert.rejects(store.get(hashContent(bytes), "blob"), Missing);
    assert.ok(!await store.has("blob"));
  }
  await store.destroy();
  await assert.rejects(store.put("blob", bytes), Missing);
});

testWithNats("a model's download resumes after the worker restarts", async (site) => {
  await site.serve();
  using restore = new DisposableStack();
  const cache = Deno.env.get("REMATCH_CACHE");
  restore.defer(() =>
    cache ? Deno.env.set("REMATCH_CACHE", cache) : Deno.env.delete("REMATCH_CACHE")
  );
  Deno.env.set("REMATCH_CACHE", site.file("cache"));
  const proxy = site.proxy(), bytes = seededBytes(2 * MIB), content = hashContent(bytes);
  const manifest = { files: [{ name: "model.safetensors", content }] } as RunManifest;
  await using learner = await openStore(site.url);
  await learner.store.put(content.hash, bytes);

  const stopped = await openStore(proxy.url);
  proxy.bytesPerSecond = MIB;
  const download = assert.rejects(cacheModel(manifest, stopped.store));
  await until(() => proxy.bytes > MIB / 2);
  await stopped[Symbol.asyncDispose]();
  await download;
  const partial = site.file(filesIn(site.path).find((file) => file.endsWith(".partial"))!);
  const kept = Deno.readFileSync(partial);
  assert.ok(kept.length >= 3 * CHUNK_BYTES);

  await using worker = await openStore(site.url);
  /** Returns the bytes that were downloaded to complete a partial file. */
  const complete = async (head: Uint8Array) => {
    Deno.writeFileSync(partial, head);
    const before = worker.connection.connection.stats().inBytes;
    const path = join(await cacheModel(manifest, worker.store), "model.safetensors");
    assert.equal(Buffer.compare(Deno.readFileSync(path), bytes), 0);
    Deno.removeSync(path);
    return worker.connection.connection.stats().inBytes - before;
  };
  assert.ok(await complete(kept) < bytes.length - kept.length + CHUNK_BYTES);
  assert.ok(await complete(bytes.subarray(0, -5)) < 2 * CHUNK_BYTES);
  // A partial file that is damaged or too long is fetched again, and the server's copy is kept.
  assert.ok(await complete(new Uint8Array(MIB)) > bytes.length);
  assert.ok(await complete(new Uint8Array(3 * MIB)) > bytes.length);

  await learner.store.put(content.hash, new Uint8Array(bytes.length));
  await assert.rejects(cacheModel(manifest, worker.store), Missing);
  assert.ok(!filesIn(site.file("cache")).some((file) => file.includes("model.safetensors")));
});

testWithNats("a cluster that lacks a node holds a stream unreplicated, and warns", async (site) => {
  const nodes = await site.serveCluster(), warnings: string[] = [];
  await nodes.find(({ log }) => !log.includes("Self is new JetStream"))!.stop("SIGTERM");
  await using connection = await Connection.open(site.url, (message) => warnings.push(message));
  // The other nodes take a moment to count the node as lost.
  let count = 0;
  await until(async () => {
    const info = await connection.ensureStream({ name: `s${count++}` }).catch(() => {});
    return info?.config.num_replicas === 1;
  });
  assert.match(warnings.join(), /fewer than 3 nodes can hold the stream s\d+, so it is not repl/);
});

testWithNats("a run outlasts the loss of one node in three, bit for bit", async (site) => {
  const kuhn = writeStallingKuhn(site), settings = { ...kuhn.settings, iterations: 2, groups: 4 };
  {
    await using _server = await site.serve(), _worker = await kuhn.worker();
    await site.learn("whole", settings);
  }
  const nodes = await site.serveCluster(), worker = await kuhn.worker();
  const run = site.learn("cut", { ...settings, onProgress: kuhn.stallLater });
  await worker.says(/stalled/);

  await using observer = await Connection.open(site.url, () => {});
  const streams = await observer.manager.streams.list().next();
  const queue = streams.find(({ config }) => config.retention === "workqueue")!;
  const consumers = await observer.manager.consumers.list(queue.config.name).next();
  const followers = [...streams, ...consumers].map(({ cluster }) => cluster?.replicas?.length);
  assert.deepEqual(followers, [2, 2, 2, 2, 2]);

  await nodes[Number(queue.cluster!.leader)].stop("SIGKILL");
  kuhn.release();
  await run;
  site.assertSame("cut", "whole");
});
