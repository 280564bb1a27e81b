// Run by test_javascript.py, which starts the service and checks the log afterwards.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Episode } from "../../preceptor/client/javascript/preceptor.js";

const { service, relay, nowhere, key, tutor } = JSON.parse(process.env.SETTING);
const actions = { PS: ["elicit"], FWE: ["elicit", "tell"], WE: ["tell"] };
const step = (request_id, fields) => ({ type: "step", request_id, action: "elicit", correct: true, ...fields });
const fail = async (fault) => (await fetch(`${relay}/fault/${fault}`, { method: "POST" })).json();

function call(path, body) {
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
  return fetch(service + path, { method: "POST", headers, body: JSON.stringify(body) });
}

function open(student, options) {
  const token = () => call("/tokens", { tutor, student });
  return new Episode({ url: relay, tutor, student, actions, token, timeout: 30_000, storage: null, ...options });
}

// Node has no localStorage; the demo page's tests use a browser's.
function newStorage() {
  const items = new Map();
  return {
    items,
    get length() { return items.size; },
    key: (place) => [...items.keys()].reverse()[place],
    getItem: (name) => items.get(name) ?? null,
    setItem: (name, text) => items.set(name, text),
    removeItem: (name) => items.delete(name),
  };
}

for (const fault of ["hung", "lost", "429", "503"]) {
  test(`a lesson goes on across a reload when the service is ${fault}`, async () => {
    const cohort = `${fault}: WE/tutor/nan tell/tutor/nan PS/tutor/1`;
    const options = { cohort, storage: newStorage(), timeout: fault === "hung" ? 200 : 30_000 };
    await fail(fault);
    const before = open(fault, options);
    const first = await before.decide("p1", { fallback: "WE" });
    assert.ok(first.fallback);

    const after = open(fault, options);
    assert.deepEqual(await after.decide("p1"), first);
    assert.equal((await after.decide("p1-s1", { level: "step" })).action, "tell");
    after.record(step("p1-s1"));
    assert.equal((await after.decide("p2")).action, "PS");
    assert.equal(after.unsent, 4);
    await assert.rejects(after.decide("p2", { level: "step" }), { code: "conflict" });

    await fail("none");
    while (after.unsent) await sleep(50);
    await Promise.all([before.close(), after.close()]);
  });
}

test("two tabs show one action, and send each event in order", async () => {
  const options = { cohort: "tabs: WE/policy/nan PS/tutor/0.5", storage: newStorage() };
  const [one, other] = [open("tabs", options), open("tabs", options)];
  const served = await one.decide("p1", { allowed: ["WE"] });
  await fail("503");
  assert.deepEqual(await other.decide("p1"), served);
  one.record(step("s1"));
  other.record(step("s2", { correct: false }));
  const both = await Promise.all([one.decide("p2"), other.decide("p2", { fallback: "PS" })]);
  assert.deepEqual(both[0], both[1]);
  await fail("none");
  assert.deepEqual(await Promise.all([one.close(), other.close()]), [true, true]);
});

test("a stale tab cannot undo a decision that was shown, on this computer or another", async () => {
  const options = { cohort: "stale: WE/policy/nan PS/policy/1", storage: newStorage() };
  const [active, stale] = [open("stale", options), open("stale", options)];
  const served = await active.decide("p1", { problem: "halves", allowed: ["WE"] });
  active.record(step("p1-s1", { problem: "halves" }));
  await active.flush();
  const elsewhere = open("stale");
  for (const tab of [stale, elsewhere]) {
    tab.record({ type: "choice", request_id: "p1", action: "PS", chosen_by: "student" });
    assert.deepEqual(await tab.decide("p1"), served);
  }

  const offline = open("stale");
  await fail("503");
  assert.equal((await offline.decide("p1")).action, "PS");
  await fail("none");
  assert.equal((await offline.decide("p2", { allowed: ["PS"] })).fallback, null);
  assert.deepEqual(await offline.decide("p1"), served);
  await Promise.all([active, stale, elsewhere, offline].map((tab) => tab.close()));
});

test("students who share a computer are kept apart", async () => {
  const storage = newStorage();
  const hers = { storage, cohort: "first: WE/tutor/nan" };
  await fail("503");
  const first = open("Ada Lovelace", hers);
  await first.decide("p1", { fallback: "WE" });
  assert.equal(await first.close(), false);
  assert.doesNotMatch(JSON.stringify([...storage.items]), /Ada|eyJ/);

  await fail("none");
  const second = open("second", { storage, cohort: "second: FWE/policy/nan" });
  assert.equal(second.unsent, 0);
  assert.equal((await second.decide("p1", { allowed: ["FWE"] })).fallback, null);
  await second.close();
  assert.equal(await open("Ada Lovelace", hers).close(), true);
  assert.equal(storage.length, 0);
});

test("a long backlog goes first, though storage is full and the clock is set back", async () => {
  const storage = newStorage();
  const episode = open("backlog", { storage, cohort: "backlog: WE/student/nan PS/policy/0.25" });
  episode.record({ type: "choice", request_id: "p0", action: "WE", chosen_by: "student" });
  const now = Date.now;
  Date.now = () => now() - 3600_000;
  for (let number = 0; number < 400; number++) {
    if (number === 50) storage.setItem = () => assert.fail("full");
    episode.record(step(`s${number}`, { correct: number < 100 }));
  }
  assert.equal((await episode.decide("p1", { allowed: ["PS"] })).fallback, null);
  Date.now = now;
  await episode.close();
});

test("a lost reply is asked for again, and a step is piggybacked", async () => {
  const episode = open("retry");
  const earlier = (await fail("lost-once")).length;
  episode.record(step("s1"));
  assert.equal((await episode.decide("p1")).fallback, null);
  assert.equal(episode.unsent, 0);
  await episode.close();
  assert.deepEqual((await fail("none")).slice(earlier), ["/decide", "/decide"]);
});

test("a refused connection and a failing backend are outages", async () => {
  const hung = () => new Promise(() => {});
  const down = () => new Response("", { status: 503 });
  for (const options of [{ url: nowhere }, { token: () => fetch(nowhere) }, { token: down }, { token: hung }]) {
    const episode = open("down", { ...options, timeout: 300 });
    const awake = setInterval(() => {}, 1000);
    assert.ok((await episode.decide("p1")).fallback);
    clearInterval(awake);
    episode.close();
  }
});

test("an expired token is replaced", async () => {
  const token = async (seconds) => (await (await call("/tokens", { tutor, student: "late", seconds })).json()).token;
  const tokens = [await token(1), await token(900)];
  await sleep(1000);
  const episode = open("late", { token: () => tokens.shift() });
  assert.ok((await episode.decide("p1")).policy && (await episode.decide("p2")).policy);
  assert.equal(tokens.length, 0);
  await episode.close();
});

test("faults in the integration are raised", async () => {
  const cases = [
    [{}, { skills: ["juggling"] }, { status: 422, field: "skills" }],
    [{}, { allowed: ["WE"], fallback: "PS" }, { field: "fallback" }],
    [{ actions: { ps: [] } }, {}, { field: "actions" }],
    [{ token: () => "wrong" }, {}, { status: 401 }],
    [{ token: () => ({ token: "wrapped" }) }, {}, { field: "token" }],
    [{ token: () => new Response("", { status: 403 }) }, {}, { status: 403 }],
    [{ token: () => call("/tokens", { tutor, student: "another" }) }, {}, { status: 403 }],
    [{ url: `${service}/elsewhere` }, {}, { status: 404 }],
  ];
  for (const [options, situation, expected] of cases) {
    const episode = open("faults", options);
    await assert.rejects(episode.decide("p1", situation), { name: "PreceptorError", ...expected });
    assert.equal(await episode.close(), true);
  }
  assert.throws(() => open(undefined), { field: "student" });
});

test("a rejected event is raised once, in the background too", async () => {
  let episode;
  const error = await new Promise((onError) => {
    episode = open("rejected", { onError });
    episode.record({ type: "test", phase: "pre", score: 1 });
  });
  assert.equal(error.code, "forbidden");
  episode.record(step("s1", { hints: -1 }));
  await assert.rejects(episode.decide("p1"), ({ rejected }) => rejected[0].event.request_id === "s1");
  assert.ok((await episode.decide("p1")).policy);
  await episode.close();
});

test("shown actions leave a computer after a week, and unsent events after a month", async () => {
  const [storage, now] = [newStorage(), Date.now];
  const later = async (days) => {
    Date.now = () => now() + days * 24 * 3600_000;
    await open("someone else", { storage }).close();
    Date.now = now;
    return [...storage.items.keys()].map((name) => name.split("/")[2]).sort();
  };
  const episode = open("gone", { storage, url: nowhere });
  await episode.decide("p1");
  await episode.close();
  assert.deepEqual(await later(6), ["clock", "event", "problem", "shown"]);
  assert.deepEqual(await later(8), ["event"]);
  assert.deepEqual(await later(31), []);
});

test("an erased student leaves nothing behind", async () => {
  const storage = newStorage();
  const episode = open("erased", { storage });
  await episode.decide("p1");
  await call("/admin/erasures", { student: "erased" });
  await assert.rejects(episode.decide("p2"), { status: 410 });
  assert.equal(storage.length, 0);
  await episode.close();
});
