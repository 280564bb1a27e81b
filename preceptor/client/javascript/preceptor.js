// Preceptor's client for browsers and Node. preceptor.d.ts describes what it offers.
//
// An event stays in the store until the service has answered for it, and each request starts from the
// oldest. The service ignores repeats, so calls and tabs may overlap, with no lock, and order still holds.

const BATCH = 200;
const PIGGYBACKED_CHARACTERS = 300_000;
const RETRY_PAUSES = [50, 150];
const SEND_AFTER = 2000; // long enough for a step to be piggybacked on the decision that follows it
const BACKGROUND_TIMEOUT = 10_000; // for calls that no student waits for
const LONGEST_PAUSE = 30_000;
const DAY = 24 * 3600_000;
const ROOT = "preceptor/";

export class PreceptorError extends Error {
  constructor({ message, code = "invalid", field = null, status = null, rejected = [] }) {
    super(message);
    Object.assign(this, { name: "PreceptorError", code, field, status, rejected });
  }
}

class Outage extends Error {}

export class Episode {
  #options;
  #who;
  #store;
  #token;
  #timer;
  #failures = 0;
  #asking = 0;
  #limitedUntil = 0;
  #closing = new AbortController();

  constructor({ tutor, student, episode, cohort, ...options }) {
    this.#who = { tutor, student, episode, cohort };
    this.#options = { timeout: 900, ...options };
    for (const name of ["url", "token", "tutor", "student", "actions"]) {
      if ((options[name] ?? this.#who[name] ?? "") === "") throw invalid(name, "it is required");
    }
    this.#options.url = new URL(options.url, globalThis.location?.href).href.replace(/\/$/, "");
    const owner = JSON.stringify([this.#options.url, tutor, `${student}`, `${episode ?? ""}`]);
    this.#store = new Store(options.storage, `${ROOT}${digest(owner)}/`);

    const { signal } = this.#closing;
    globalThis.addEventListener?.("online", () => this.#sendInBackground(), { signal });
    // On a shared computer the student may never come back, so the last events must outlive the page.
    const leaving = () => document.hidden && this.#sendInBackground(true);
    globalThis.document?.addEventListener("visibilitychange", leaving, { signal });
    this.#schedule(0);
  }

  get unsent() {
    return this.#store.list("event/").length;
  }

  async decide(request_id, { fallback, ...fields } = {}) {
    const request = { ...fields, request_id, level: fields.level ?? "problem", at: fields.at ?? this.#now() };
    const open = this.#openActions(request);
    if (fallback && !open.includes(fallback)) throw invalid("fallback", `${fallback} is not allowed here`);
    this.#asking++;
    try {
      const { results, ...reply } = await this.#ask(request, AbortSignal.timeout(this.#options.timeout));
      const unknown = open.find((action) => !(action in reply.probabilities));
      if (unknown) throw invalid("actions", `the tutor has no action ${unknown} at this level`);
      const shown = this.#shown(request);
      // Another tab may have fallen back while this one waited.
      return shown?.fallback ? shown : this.#remember(request, { ...reply, fallback: null });
    } catch (error) {
      if (!(error instanceof Outage)) throw error;
      const shown = this.#shown(request);
      if (shown) return shown;
      const action = fallback ?? open[0];
      if (!action) throw invalid("allowed", "no action is open here");
      this.#enqueue({ ...request, type: "choice", action, chosen_by: "tutor" });
      return this.#remember(request, { ...certain(request_id, action), fallback: error.message });
    } finally {
      this.#asking--;
    }
  }

  record(fields) {
    const event = { ...fields, at: fields.at ?? this.#now() };
    // A stale tab may offer a choice that another tab has already settled.
    const settled = event.chosen_by === "student" && this.#store.get(`shown/${event.request_id}`);
    if (event.type === "choice" && settled) return warnOfStale(event, "its request_id already has an action");
    this.#enqueue(event);
    if (event.type === "choice") {
      const level = event.level ?? (Object.hasOwn(this.#options.actions, event.action) ? "problem" : "step");
      this.#remember({ ...event, level }, certain(event.request_id, event.action));
    }
  }

  flush() {
    return this.#flush(false);
  }

  async close() {
    this.#closing.abort();
    clearTimeout(this.#timer);
    const sent = await this.flush();
    if (sent) this.#store.clear();
    return sent;
  }

  async #ask(request, signal) {
    let waiting = this.#store.list("event/");
    while (waiting.length > BATCH || JSON.stringify(waiting).length > PIGGYBACKED_CHARACTERS) {
      await this.#post("/events", {}, waiting.slice(0, BATCH), { signal });
      waiting = this.#store.list("event/");
    }
    return this.#post("/decide", request, waiting, { signal });
  }

  async #flush(keepalive, patient = false) {
    try {
      for (let waiting; (waiting = this.#store.list("event/")).length; ) {
        // A decision under way carries these events, and a repeat makes the service read the episode's log.
        if (patient && this.#asking) {
          this.#schedule(SEND_AFTER);
          break;
        }
        const signal = AbortSignal.timeout(BACKGROUND_TIMEOUT);
        await this.#post("/events", {}, waiting.slice(0, BATCH), { signal, keepalive });
      }
      return true;
    } catch (error) {
      if (error instanceof Outage) return false;
      throw error;
    }
  }

  async #sendInBackground(keepalive = false) {
    try {
      if (await this.#flush(keepalive, !keepalive)) return;
      // At random, so that a class does not come back all at once.
      this.#schedule(Math.min(1000 * 2 ** this.#failures++, LONGEST_PAUSE) * (0.5 + Math.random() / 2));
    } catch (error) {
      if (error.rejected?.length) this.#schedule(0);
      if (!this.#options.onError) throw error;
      this.#options.onError(error);
    }
  }

  #schedule(pause) {
    if (this.#closing.signal.aborted) return;
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.#sendInBackground();
    }, pause);
  }

  async #post(path, fields, waiting, init) {
    const body = JSON.stringify({ ...fields, ...this.#who, events: waiting.map(([, event]) => event) });
    const reply = await this.#call(path, { ...init, method: "POST", body });
    this.#failures = 0;
    for (const [key] of waiting) this.#store.remove(key);
    const rejected = [];
    for (const [place, [, event]] of waiting.entries()) {
      const { error } = reply.results[place];
      if (!error) continue;
      if (event.type === "choice") this.#store.remove(`shown/${event.request_id}`);
      if (error.code === "conflict" && ["action", "episode"].includes(error.field)) {
        warnOfStale(event, error.message);
      } else rejected.push({ event, error });
    }
    if (!rejected.length) return reply;
    const [{ event, error }] = rejected;
    const message = `a ${event.type} event was rejected: ${error.message}`;
    throw new PreceptorError({ ...error, message, rejected });
  }

  async #call(path, init) {
    if (Date.now() < this.#limitedUntil) throw new Outage("over the rate limit");
    const pauses = [...RETRY_PAUSES];
    for (let refreshed = false; ; ) {
      try {
        const token = await within(init.signal, () => (this.#token ??= this.#newToken()));
        const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
        const send = this.#options.fetch ?? fetch;
        const url = this.#options.url + path;
        return await within(init.signal, async () => read(await send(url, { ...init, headers })));
      } catch (error) {
        if (error.status === 410) this.#store.clear(); // the student was erased
        if (error.status === 429) this.#limitedUntil = Date.now() + 1000 * error.retryAfter;
        if (error.status === 401) this.#token = undefined;
        if (error.status === 401 && !refreshed) refreshed = true;
        else if (!(error instanceof Outage) || error.retryAfter || !pauses.length) throw error;
        else await within(init.signal, () => new Promise((resume) => setTimeout(resume, pauses.shift())));
      }
    }
  }

  // It has its own time limit, so that a token too slow for one decision is there for the next.
  async #newToken() {
    try {
      const given = await within(AbortSignal.timeout(BACKGROUND_TIMEOUT), async () => {
        const answer = await this.#options.token();
        return typeof answer === "string" ? answer : (await read(answer)).token;
      });
      if (!given) throw invalid("token", "the backend's reply has no token");
      return given;
    } catch (error) {
      this.#token = undefined;
      throw error;
    }
  }

  #openActions({ level, allowed, problem_action }) {
    const { actions } = this.#options;
    const steps = actions[problem_action ?? this.#store.get("problem")?.action];
    const permitted = level === "step" ? (steps ?? Object.values(actions).flat()) : Object.keys(actions);
    return permitted.filter((action) => !allowed || allowed.includes(action));
  }

  #shown({ request_id, level, problem }) {
    const shown = this.#store.get(`shown/${request_id}`);
    if (shown && (shown.level !== level || `${shown.problem ?? problem}` !== `${problem ?? shown.problem}`)) {
      throw invalid("request_id", "it was already used for another level or problem", "conflict");
    }
    return shown?.decision;
  }

  #remember({ request_id, level, problem }, decision) {
    // As in the service, steps follow the latest problem, and not an earlier one that is looked at again.
    const first = this.#store.get(`shown/${request_id}`) === undefined;
    if (level === "problem" && (first || this.#store.get("problem")?.request_id === request_id)) {
      this.#store.set("problem", decision);
    }
    this.#store.set(`shown/${request_id}`, { level, problem, decision });
    return decision;
  }

  #enqueue(event) {
    this.#store.set(`event/${this.#now()}/${Math.random()}`, event);
    this.#schedule(SEND_AFTER);
  }

  // Exports follow `at`, so it comes from one clock, and rises even if that clock is set back.
  #now() {
    const moment = Math.max(Date.now(), (this.#store.get("clock") ?? 0) + 1);
    this.#store.set("clock", moment);
    return new Date(moment).toISOString();
  }
}

// One key a value, so that tabs never overwrite each other. Memory stands in for full or forbidden storage.
class Store {
  #storage;
  #prefix;
  #memory = new Map();

  constructor(storage, prefix) {
    this.#prefix = prefix;
    try {
      this.#storage = storage === undefined ? globalThis.localStorage : storage;
      for (const key of this.#keys(ROOT)) {
        const age = Date.now() - JSON.parse(this.#storage.getItem(key)).saved;
        if (age > (key.includes("/event/") ? 30 : 7) * DAY) this.#storage.removeItem(key);
      }
    } catch {
      this.#storage = null;
    }
  }

  get(name) {
    const key = this.#prefix + name;
    return JSON.parse(this.#memory.get(key) ?? this.#storage?.getItem(key) ?? "{}").value;
  }

  set(name, value) {
    const [key, text] = [this.#prefix + name, JSON.stringify({ value, saved: Date.now() })];
    try {
      this.#storage.setItem(key, text);
      this.#memory.delete(key);
    } catch {
      this.#memory.set(key, text);
    }
  }

  remove(name) {
    this.#memory.delete(this.#prefix + name);
    this.#storage?.removeItem(this.#prefix + name);
  }

  list(start) {
    const names = this.#keys(this.#prefix + start).map((key) => key.slice(this.#prefix.length));
    return names.map((name) => [name, this.get(name)]).filter(([, value]) => value !== undefined);
  }

  clear() {
    for (const [name] of this.list("")) this.remove(name);
  }

  #keys(start) {
    const stored = Array.from({ length: this.#storage?.length ?? 0 }, (_, place) => this.#storage.key(place));
    return [...stored, ...this.#memory.keys()].filter((key) => key?.startsWith(start)).sort();
  }
}

// The outcome of `work`, unless the signal comes first. fetch reports a network failure as a TypeError.
function within(signal, work) {
  return new Promise((resolve, reject) => {
    const late = () => reject(new Outage("the service did not answer in time"));
    if (signal.aborted) return late();
    signal.addEventListener("abort", late);
    work().then(resolve, (error) => reject(error instanceof TypeError ? new Outage(error.message) : error));
  });
}

async function read(response) {
  if (typeof response?.text !== "function") throw invalid("token", "it must give a string or a Response");
  const [{ status }, text] = [response, await response.text()];
  if (status >= 500 || status === 429 || status === 408) {
    const retryAfter = Number(response.headers.get("Retry-After")) || 0;
    throw Object.assign(new Outage(`the service answered ${status}`), { status, retryAfter });
  }
  const body = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
  if (response.ok && body) return body;
  const message = `${response.url} answered ${status}, and not as Preceptor does`;
  throw new PreceptorError({ code: "unexpected", message, ...body?.error, status });
}

function certain(request_id, action) {
  const probabilities = { [action]: 1 };
  return { request_id, action, probability: 1, probabilities, clusters: [], policy: null, fallback: null };
}

// What was logged first stands, and the lesson goes on.
function warnOfStale({ type, request_id }, reason) {
  console.warn(`Preceptor: the ${type} for ${request_id} came too late to be logged: ${reason}`);
}

function invalid(field, reason, code = "invalid") {
  return new PreceptorError({ message: `${field}: ${reason}`, field, code });
}

// FNV-1a. It keeps a student's id from being spelled out in a shared computer's storage.
function digest(text) {
  const step = (hash, byte) => BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return new TextEncoder().encode(text).reduce(step, 0xcbf29ce484222325n).toString(36);
}
