
// The console. It follows the inspector's script, and uses only the server's ordinary routes.

const KEY = "wayline-key";
const STATUSES = { interrupted: "waiting", busy: "running", error: "error", idle: "idle" };
const WAITING_FOR = { decision: "waiting", question: "asking", event: "awaiting event", sleep: "sleeping" };
const INPUTS = { date: "date", "date-time": "datetime-local", time: "time" };
const MOST_BUTTONS = 5;
const MOST_WAITS = 20;
const STILL_MS = 700; // longer than a double click, and than it takes to notice that a card has moved
const LISTED = ["thread_id", "status", "owner", "metadata", "updated_at", "task", "waiting_for", "waits"];

/** JSON, with numbers that JavaScript would round kept as they were written. */
function parse(text) {
  const exact = (_, value, context) => (typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value);
  return JSON.parse(text, exact);
}

async function request(path, body) {
  const key = sessionStorage.getItem(KEY);
  const headers = { ...(key && { "X-Api-Key": key }), ...(body && { "Content-Type": "application/json" }) };
  const url = location.pathname.replace(/\/?$/, "/") + path;
  const response = await fetch(url, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) });
  const text = await response.text();
  const isJson = response.headers.get("content-type")?.includes("json");
  if (!response.ok) throw Object.assign(new Error(isJson ? parse(text).detail : `The server said ${response.status}.`), { status: response.status });
  return isJson && text ? parse(text) : text;
}

const threadPath = (id) => `threads/${encodeURIComponent(id)}`;
const threadLink = (id) => `#thread/${encodeURIComponent(id)}`;
const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
const callText = (name, args) => `${name}(${Object.entries(args).map(([key, value]) => `${key}=${JSON.stringify(value)}`).join(", ")})`;

const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
const pendingIn = (thread) => (thread.status === "interrupted" ? Object.values(thread.interrupts).flat() : []);

/** "sleep", "event" or "question" for the interrupt of a wait, and "decision" for any other. */
const kindOf = (interrupt) => (interrupt.response_schema?.$comment === "wayline:wait" ? interrupt.value.type : "decision");
const needsPerson = (interrupt) => ["decision", "question"].includes(kindOf(interrupt));
const deadlineOf = (interrupt) => (kindOf(interrupt) !== "decision" || interrupt.value?.type === "tool_approval") && interrupt.value.until;

/** The alternatives of a union, or else the schema, with references looked up. */
function sidesOf(schema, definitions = schema.$defs) {
  if (schema.$ref) return sidesOf(definitions[schema.$ref.split("/").at(-1)], definitions);
  return (schema.anyOf ?? schema.oneOf)?.flatMap((side) => sidesOf(side, definitions)) ?? [schema];
}

/** A workflow's task is its input as JSON, which reads better in a narrow list without the braces and quotes. */
function titleOf(thread) {
  const title = String(thread.metadata.title || thread.task || thread.thread_id);
  return title.startsWith('{"') ? title.replace(/^\{|\}$|"/g, "") : title;
}

/** A field for each value. Text is edited as it is, and anything else as JSON. */
class Fields {
  constructor(values) {
    this.areas = Object.entries(values).map(([key, value]) => {
      const area = el("textarea", { rows: 1, spellcheck: "false" });
      area.value = typeof value === "string" ? value : JSON.stringify(value, null, 2);
      return { key, area, isText: typeof value === "string", before: area.value };
    });
    const label = ({ key, area, isText }) => el("label", {}, el("span", {}, key, !isText && el("span.quiet", {}, " JSON")), area);
    this.node = el("div.fields", {}, this.areas.map(label));
  }

  changes() {
    const read = ({ key, area, isText }) => {
      try {
        return [key, isText ? area.value : parse(area.value)];
      } catch {
        throw new Error(`${key} is not JSON. Put text in double quotes.`);
      }
    };
    return Object.fromEntries(this.areas.filter(({ area, before }) => area.value !== before).map(read));
  }
}

/** A listener that does the work once at a time, and shows what went wrong. */
function attempt(complaint, work) {
  return async (event) => {
    event.preventDefault();
    const button = event.submitter ?? event.currentTarget;
    button.disabled = true;
    complaint.replaceChildren();
    try {
      await work();
    } catch (error) {
      complaint.replaceChildren(el("span", {}, error.message));
    }
    button.disabled = false;
  };
}

function openDialog(title, parts, action, work) {
  const complaint = el("p.complaint", { role: "alert" });
  const dialog = el("dialog", { onclose: () => dialog.remove() });
  const cancel = el("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const onsubmit = attempt(complaint, () => work().then(() => dialog.close()));
  dialog.append(el("form", { onsubmit }, el("h2", {}, title), parts, complaint, el("div.buttons", {}, el("button.primary", {}, action), cancel)));
  document.body.append(dialog);
  dialog.showModal();
}

/** Return a control whose value is of its type, or else throw what the browser has to say of it. */
function valid(control) {
  if (!control.checkValidity()) throw new Error(control.validationMessage);
  return control;
}

/** One question. Its decision names its id, and its buttons take a click only once they have stood still. */
class QuestionCard {
  constructor(thread, question, heading, onDecided) {
    Object.assign(this, { thread, question, onDecided, buttons: [], isSending: false, isDecided: false });
    this.complaint = el("div.complaint", { role: "alert" });
    this.outcome = el("b.outcome", { role: "status" });
    this.until = deadlineOf(question);
    const deadline = this.until && el("span.quiet", {}, `Expires ${moment(this.until)}`);
    const [shown, controls] = this.parts(question);
    this.node = el("div.question", {}, heading, shown, deadline, el("div.buttons", {}, controls, this.outcome), this.complaint);
  }

  parts(question) {
    const { value, response_schema } = question;
    if (kindOf(question) === "question") return this.typedAnswer(value, response_schema);
    return Array.isArray(value?.action_requests) ? this.approval(value) : this.freeAnswer(value);
  }

  /** The question of `ask_user`, with a control for its type. The server checks the answer. */
  typedAnswer(value, schema) {
    const all = sidesOf(schema);
    const sides = all.filter((side) => side.type !== "null");
    const types = [...new Set(sides.map((side) => side.type))].sort().join();
    const shown = [el("pre", {}, el("b", {}, value.question)), value.error && el("pre.complaint", {}, value.error)];
    const named = (choice) => (typeof choice === "string" ? choice : JSON.stringify(choice));
    const offer = (text, choice) => this.button("button", text, `Answered: ${text}`, () => choice);
    const send = (answer) => this.button("button.primary", "Answer", "Answered", answer);
    const choices = sides.length && sides.every((side) => side.enum) && sides.flatMap((side) => side.enum);
    let controls;
    if (choices && choices.length <= MOST_BUTTONS) controls = choices.map((choice) => offer(named(choice), choice));
    else if (choices) {
      const list = el("select", { "aria-label": "Your answer", required: "" }, el("option", { value: "" }, "Choose…"), choices.map((choice, at) => el("option", { value: at }, named(choice))));
      controls = [list, send(() => choices[valid(list).value])];
    } else if (types === "boolean") controls = [offer("Yes", true), offer("No", false)];
    else if (["string", "number,string", "integer", "number", "integer,number"].includes(types)) {
      const isText = types.includes("string"); // a decimal is sent as text, which keeps its digits
      const type = isText ? (INPUTS[sides[0].format] ?? "text") : "number";
      const placeholder = { string: "", integer: "A whole number" }[types] ?? "A number";
      const given = el("input", { "aria-label": "Your answer", type, placeholder, step: types.includes("number") && "any", required: (type !== "text" || types !== "string") && "" });
      controls = [given, send(() => (isText ? valid(given).value : parse(valid(given).value.replace(/^(-?)0*(?=\d)/, "$1").replace(/^-?(?=\.)/, "$&0"))))];
      given.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && controls[1].click());
    } else {
      const fields = new Fields({ "Your answer": null });
      const { $comment, ...own } = schema;
      Object.assign(fields.areas[0], { before: undefined }).area.value = "";
      shown.push(fields.node, el("details", {}, el("summary.quiet", {}, "Its JSON schema"), el("pre", {}, JSON.stringify(own, null, 2))));
      controls = [send(() => fields.changes()["Your answer"])];
    }
    return [shown, sides.length < all.length ? [...controls, offer("None", null)] : controls];
  }

  freeAnswer(value) {
    const given = el("input", { "aria-label": "Your answer" });
    const asText = this.button("button.primary", "Send as text", "Answered", () => given.value);
    const asJson = this.button("button", "Send as JSON", "Answered", () => parse(given.value));
    return [el("pre", {}, typeof value === "string" ? value : JSON.stringify(value, null, 2)), [given, asText, asJson]];
  }

  approval(value) {
    const actions = value.action_requests;
    const allows = (type) => value.review_configs.every((review) => review.allowed_decisions.includes(type));
    const forms = actions.map((action) => new Fields(action.args));
    const reason = el("input", { placeholder: "Why, if you reject", "aria-label": "Why, if you reject" });
    const approval = (action, index) => {
      const changes = forms[index].changes();
      const edit = { type: "edit", edited_action: { name: action.name, args: { ...action.args, ...changes } } };
      return Object.keys(changes).length ? edit : { type: "approve" };
    };
    const approve = this.button("button.primary", "Approve", "Approved", () => ({ decisions: actions.map(approval) }));
    const reject = this.button("button", "Reject", "Rejected", () => ({ decisions: actions.map(() => ({ type: "reject", message: reason.value })) }));
    const showFields = () => {
      for (const form of forms) form.node.hidden = false;
      [edit.hidden, approve.textContent] = [true, "Approve as edited"];
    };
    const edit = el("button", { onclick: showFields }, "Edit");
    // A description may be the author's own, so the arguments that would run are always shown too.
    const shown = actions.flatMap((action, index) => {
      forms[index].node.hidden = true;
      if (value.type === "plan_approval") return [el("pre", {}, action.description), forms[index].node];
      const call = callText(action.name, action.args);
      const more = String(action.description ?? "").replace(`Approval is needed for ${call}`, "").trim();
      return [el("pre", {}, el("b", {}, action.name), call.slice(action.name.length)), more && el("pre.quiet", {}, more), forms[index].node];
    });
    return [shown, [allows("approve") && approve, allows("edit") && edit, ...(allows("reject") ? [reject, reason] : [])]];
  }

  button(tag, text, outcome, answer) {
    const decide = attempt(this.complaint, async () => {
      const command = { resume: { [this.question.id]: answer() } };
      this.isSending = true;
      await request(`${threadPath(this.thread.thread_id)}/runs`, { assistant_id: this.thread.metadata.graph_id, command }).finally(() => (this.isSending = false));
      this.close(outcome);
      this.isDecided = true;
      await this.onDecided();
    });
    const button = el(tag, { "aria-disabled": "true", onclick: (event) => this.isReady() && decide(event) }, text);
    this.buttons.push(button);
    return button;
  }

  /** Return whether the buttons take a click, and dim them if not. Whatever moves them on the screen restarts the wait. */
  isReady() {
    const place = this.isClosed || this.isSending ? null : JSON.stringify(this.buttons.map((button) => button.getBoundingClientRect()));
    if (place !== this.place) Object.assign(this, { place, movedAt: performance.now() });
    const isReady = place !== null && performance.now() - this.movedAt >= STILL_MS;
    for (const button of this.buttons) if (button.ariaDisabled !== String(!isReady)) button.ariaDisabled = String(!isReady);
    return isReady;
  }

  get isClosed() {
    return this.node.classList.contains("is-closed");
  }

  /** Show an outcome over the buttons, so that the card keeps its size. An empty one opens the card again. */
  close(outcome) {
    if (this.isDecided || this.isSending || outcome === this.outcome.textContent) return;
    this.outcome.textContent = outcome;
    this.node.classList.toggle("is-closed", Boolean(outcome));
    for (const area of this.node.querySelectorAll("textarea")) area.readOnly = Boolean(outcome);
  }
}

/** The cards of a view. A refresh only adds cards at the end and closes others, so none moves and nothing typed is lost. */
class Questions {
  constructor(app, withHeadings) {
    Object.assign(this, { app, withHeadings, cards: [], byName: new Map(), node: el("div") });
    this.clear = el("button.clear", { onclick: () => this.removeClosed() }, "Clear decided");
    this.clear.disabled = true;
  }

  show(threads) {
    const pending = new Set();
    for (const thread of threads) {
      const isForMe = (each) => kindOf(each) === "decision" || (kindOf(each) === "question" && thread.owner === this.app.me.owner);
      for (const question of pendingIn(thread).filter(isForMe)) {
        const name = JSON.stringify([thread.thread_id, question.id, question.value]); // a node's own questions share an id
        pending.add(this.byName.get(name) ?? this.add(name, thread, question));
      }
    }
    // A card that another person has decided does not turn into an expired one later.
    const ending = (card) => card.outcome.textContent || (card.until && new Date(card.until) <= new Date() ? "Expired" : "Not waiting now");
    for (const card of this.cards) card.close(pending.has(card) ? "" : ending(card));
    this.clear.disabled = !this.cards.some((card) => card.isClosed);
  }

  add(name, thread, question) {
    const link = el("a", { href: threadLink(thread.thread_id) }, titleOf(thread));
    const heading = this.withHeadings && el("div", {}, link, el("span.quiet", {}, thread.owner && ` · ${thread.owner}`));
    const card = new QuestionCard(thread, question, heading, async () => {
      await this.app.queue; // a refresh under way may still list the question. After that, it is being asked anew
      this.byName.delete(name);
      await this.app.refresh();
    });
    this.cards.push(card);
    this.byName.set(name, card);
    this.node.append(card.node);
    return card;
  }

  removeClosed() {
    for (const [name, card] of this.byName) if (card.isClosed && !card.isDecided) this.byName.delete(name);
    for (const card of this.cards) if (card.isClosed) card.node.remove();
    this.cards = this.cards.filter((card) => !card.isClosed);
    this.clear.disabled = true;
  }
}

class InboxView {
  constructor(app) {
    this.questions = new Questions(app, true);
    this.empty = el("p.quiet", {}, "No question is waiting.");
    const bar = el("div.bar", {}, el("a.back", { href: "#" }, "‹ Threads"), el("b", {}, "Inbox"), this.questions.clear);
    this.parts = [bar, this.questions.node, this.empty];
  }

  async refresh(waiting) {
    this.questions.show(waiting);
    this.empty.hidden = waiting.length > 0;
  }
}

class ThreadView {
  constructor(app, id) {
    Object.assign(this, { app, id, path: threadPath(id), questions: new Questions(app, false), waits: el("div.waits"), host: el("div.host") });
    this.runs = el("select", { "aria-label": "Run", onchange: () => this.showReport(true) });
    this.cancel = el("button", { onclick: attempt(app.complaint, () => this.cancelRun()) }, "Cancel run");
    this.resume = el("button", { onclick: attempt(app.complaint, () => this.goOn()) }, "Go on");
    this.next = el("button", { onclick: () => app.newTask(this.thread) }, "Next task");
    const back = el("a.back", { href: "#" }, "‹ Threads");
    const bar = el("div.bar", {}, back, el("span.quiet", {}, `thread ${id}`), this.runs, this.cancel, this.resume, this.next, this.questions.clear);
    for (const control of [this.runs, this.cancel, this.resume, this.next]) control.hidden = true;
    this.parts = [bar, this.questions.node, this.waits, this.host];
  }

  async refresh() {
    const [thread] = await request("threads/search", { ids: [this.id.split("~")[0]], select: [...LISTED, "interrupts"] })
      .then((found) => found.filter((each) => each.thread_id === this.id));
    // A reviewer's search no longer has the thread once they have decided, but they may follow that run.
    this.thread = thread ?? (await request(this.path));
    const { status, updated_at, owner } = this.thread;
    this.questions.show([this.thread]);
    const state = `${status} ${updated_at} ${this.thread.waiting_for}`;
    if (status !== "busy" && this.seen === state) return;
    this.list = await request(`${this.path}/runs?limit=100`);
    // The state of a task that was cancelled still has its waits. A thread of `wayline run` has no runs and no timers.
    const waits = this.thread.waiting_for || !this.list.length ? pendingIn(this.thread).filter((each) => kindOf(each) !== "decision" || deadlineOf(each)) : [];
    const isWoken = this.thread.waits.length > 0;
    this.drawWaits(waits.filter((each) => !needsPerson(each)), isWoken);
    const option = (run, index) => {
      const decided = run.decisions.map((each) => each.decided_by).find(Boolean);
      const facts = [when(run.created_at), run.status, run.decisions.length && `decided${decided ? ` by ${decided}` : ""}`];
      return el("option", { value: index ? run.run_id : "" }, facts.filter(Boolean).join(" · "));
    };
    const names = this.list.map((run) => run.run_id + run.status).join();
    if (names !== this.names) this.runs.replaceChildren(...this.list.map(option));
    const [isOwn, isNewRun] = [owner === this.app.me.owner, this.list[0]?.run_id !== this.newest];
    Object.assign(this, { names, newest: this.list[0]?.run_id });
    this.runs.hidden = !this.list.length;
    this.cancel.hidden = status !== "busy" && !(isOwn && isWoken);
    this.next.hidden = !isOwn || status === "busy" || waits.length > 0;
    await this.showReport(isNewRun);
    const isStill = (waits.length > 0 && !isWoken) || (status !== "busy" && this.inspector?.data.status === "unfinished");
    this.resume.hidden = !isOwn || !(status === "error" || isStill);
    this.seen = state;
  }

  /** Sleeps and waits for events, which are nobody's to decide. */
  drawWaits(waits, isWoken) {
    const line = ({ value: { type, name, until } }) =>
      el("div", {}, type === "sleep" ? "Sleeping" : ["Waiting for the event ", el("b", {}, name)], until && ` until ${moment(until)}`);
    const soonest = waits.toSorted((a, b) => (Date.parse(a.value.until) || Infinity) - (Date.parse(b.value.until) || Infinity));
    const more = waits.length > MOST_WAITS && el("div", {}, `… and ${waits.length - MOST_WAITS} more`);
    const how = waits.length > 0 && el("div.quiet", {}, isWoken ? "The thread goes on by itself." : "This server does not wake the thread. Go on once it is due.");
    this.waits.replaceChildren(...soonest.slice(0, MOST_WAITS).map(line), more || "", how || "");
  }

  async showReport(isAnotherRun) {
    const wanted = this.runs.value;
    try {
      const page = await request(wanted ? `${this.path}/runs/${wanted}/report` : `${this.path}/report`);
      if (wanted !== this.runs.value) return;
      const mayRerun = this.app.me.reviewer || !this.app.me.owner;
      if (isAnotherRun || !this.inspector) this.inspector = new Inspector(this.host, mayRerun && ((row, data) => this.rerun(row, data)));
      this.inspector.show(new DOMParser().parseFromString(page, "text/html"));
    } catch (error) {
      if (error.status !== 404) throw error;
      this.inspector = null;
      const { values } = await request(`${this.path}/state`);
      this.host.replaceChildren(el("p.quiet", {}, error.message), el("pre", {}, JSON.stringify(values, null, 2)));
    }
  }

  async cancelRun() {
    const isWaiting = this.thread.status === "interrupted";
    const runs = isWaiting ? this.list.filter((each) => each.status !== "pending").slice(0, 1) : this.list.filter((each) => ["pending", "running"].includes(each.status));
    for (const run of runs) {
      await request(`${this.path}/runs/${run.run_id}/cancel?wait=true`, {});
    }
    await this.app.refresh();
  }

  async goOn() {
    await request(`${this.path}/runs`, { assistant_id: this.thread.metadata.graph_id });
    await this.app.refresh();
  }

  async rerun(row, data) {
    const from = { checkpoint_id: data.checkpoint, record: row.handle };
    const found = await request(`${this.path}/reruns`, { ...from, dry_run: true }).catch((error) => this.app.complain(error));
    if (!found) return;
    const fields = new Fields(found.input);
    const writes = found.repeats.map((write) => `${write.status}: ${callText(write.tool, write.args)}`);
    const warning = "These writes were made from here on, or on another branch. They are not undone, and the new run asks before it repeats one.";
    const repeats = writes.length ? el("div.repeats", {}, el("p", {}, warning), el("pre", {}, writes.join("\n"))) : el("p.quiet", {}, "No write was made from here on.");
    openDialog(`Run again from ${row.label}`, [repeats, fields.node], "Run again", async () => {
      await request(`${this.path}/reruns`, { ...from, input: fields.changes() });
      await this.app.refresh();
    });
  }
}

class Console {
  constructor(me) {
    const refresh = () => this.refresh();
    const options = Object.entries(STATUSES).map(([value, text]) => el("option", { value }, text));
    Object.assign(this, { me, limit: 50, threads: el("div.threads"), main: el("div.main") });
    this.complaint = el("div.complaint", { role: "alert", onclick: () => this.complaint.replaceChildren() });
    this.status = el("select", { "aria-label": "Status", onchange: refresh }, el("option", { value: "" }, "all"), options);
    this.inbox = el("button", { onclick: () => (location.hash = "inbox") }, "Inbox");
    const signOut = () => {
      sessionStorage.removeItem(KEY);
      location.reload();
    };
    const top = el(
      "div.bar.top", {},
      el("b", {}, "Wayline"), this.inbox,
      el("button.primary", { onclick: () => this.newTask().catch((error) => this.complain(error)) }, "New task"),
      el("span.quiet", {}, [me.owner, me.reviewer && "reviewer"].filter(Boolean).join(" · ")),
      sessionStorage.getItem(KEY) && el("button", { onclick: signOut }, "Sign out"),
    );
    const list = el("div.list", {}, el("div.bar", {}, el("b", {}, "Threads"), this.status), this.threads);
    this.node = el("div.console", {}, top, list, this.main, this.complaint);
    document.body.replaceChildren(this.node);
    addEventListener("hashchange", () => this.open());
    setInterval(() => this.view.questions.cards.forEach((card) => card.isReady()), 100);
    this.open();
  }

  open() {
    const id = location.hash.match(/^#thread\/(.+)/)?.[1];
    this.view = id ? new ThreadView(this, decodeURIComponent(id)) : new InboxView(this);
    this.node.classList.toggle("is-open", location.hash.length > 1);
    this.main.replaceChildren(...this.view.parts);
    this.complaint.replaceChildren();
    this.refresh();
  }

  complain(error) {
    this.complaint.replaceChildren(el("span", {}, error.message));
  }

  /** One at a time, so that an older answer never replaces a newer one. */
  refresh() {
    this.queue = (this.queue ?? Promise.resolve()).then(async () => {
      clearTimeout(this.timer);
      try {
        if (!document.hidden) await this.load();
        if (this.isCutOff) this.complaint.replaceChildren();
        this.isCutOff = false;
      } catch (error) {
        if (error.status === 401) return location.reload();
        this.isCutOff = true;
        this.complain(error);
      }
      this.timer = setTimeout(() => this.refresh(), this.view.thread?.status === "busy" ? 700 : 2500);
    });
    return this.queue;
  }

  async load() {
    const isInbox = this.view instanceof InboxView;
    const [threads, waiting] = await Promise.all([
      request("threads/search", { status: this.status.value || null, limit: this.limit, sort_by: "updated_at", select: LISTED }),
      request("threads/search", { waiting_for: ["decision", "question"], limit: 100, sort_order: "asc", select: isInbox ? [...LISTED, "interrupts"] : LISTED }),
    ]);
    this.inbox.textContent = waiting.length ? `Inbox (${waiting.length}${waiting.length === 100 ? "+" : ""})` : "Inbox";
    this.drawThreads(threads);
    if (isInbox === this.view instanceof InboxView) await this.view.refresh(waiting);
  }

  drawThreads(threads) {
    const shown = JSON.stringify([threads, this.view.id]);
    if (shown === this.shown) return;
    this.shown = shown;
    const entry = (thread) =>
      el(
        "a.thread", { href: threadLink(thread.thread_id), "aria-current": thread.thread_id === this.view.id && "true" },
        el("span", {}, titleOf(thread)),
        pill(["event", "sleep"].includes(thread.waiting_for) ? "asleep" : thread.status, WAITING_FOR[thread.waiting_for] ?? STATUSES[thread.status]),
        el("span.quiet", {}, [thread.metadata.graph_id, thread.owner, when(thread.updated_at)].filter(Boolean).join(" · ")),
        thread.waits.some((wait) => wait.until) && el("span.quiet", {}, `until ${when(thread.waits.map((wait) => wait.until).filter(Boolean).sort()[0])}`),
      );
    const showMore = () => {
      this.limit = Math.min(1000, this.limit * 2);
      this.refresh();
    };
    const more = threads.length === this.limit && this.limit < 1000 && el("p", {}, el("button", { onclick: showMore }, "More"));
    this.threads.replaceChildren(...threads.map(entry), more || "", threads.length ? "" : el("p.quiet", {}, "There are no such threads."));
  }

  async newTask(thread) {
    const names = thread ? [thread.metadata.graph_id] : (await request("v1/models")).data.map((model) => model.id);
    const graph = el("select", { "aria-label": "Graph" }, names.map((name) => el("option", {}, name)));
    const text = el("textarea", { rows: 4, "aria-label": "Task", autofocus: "", placeholder: "The task, or a workflow's input as a JSON object" });
    openDialog(thread ? "Next task" : "New task", [graph, text], "Start", async () => {
      const keys = Object.keys((await request(`assistants/${graph.value}/schemas`)).input_schema.properties ?? {});
      const id = thread?.thread_id ?? crypto.getRandomValues(new Uint8Array(6)).reduce((hex, byte) => hex + byte.toString(16).padStart(2, "0"), "");
      await request(`${threadPath(id)}/runs`, { assistant_id: graph.value, input: inputFrom(text.value, keys), if_not_exists: "create" });
      location.hash = threadLink(id);
      await this.refresh();
    });
  }
}

function inputFrom(text, keys) {
  if (text.trim().startsWith("{")) return parse(text);
  if (keys.includes("task")) return { task: text };
  if (keys.includes("messages")) return { messages: [{ role: "user", content: text }] };
  if (keys.length === 1) return { [keys[0]]: text };
  throw new Error(`This graph takes no task. Give a JSON object, with keys of ${keys.join(", ")}.`);
}

function askForKey() {
  const key = el("input", { type: "password", "aria-label": "API key", placeholder: "API key", autofocus: "", autocomplete: "current-password" });
  const complaint = el("p.complaint", { role: "alert" });
  const onsubmit = attempt(complaint, async () => {
    sessionStorage.setItem(KEY, key.value.trim());
    try {
      new Console(await request("info"));
    } catch (error) {
      sessionStorage.removeItem(KEY);
      throw error.status === 401 ? new Error("The server does not know this key.") : error;
    }
  });
  const hint = el("p.quiet", {}, "If your service has a login of its own, sign in there and reload this page.");
  document.body.replaceChildren(el("form.sign-in", { onsubmit }, el("h2", {}, "Wayline"), key, complaint, el("button.primary", {}, "Sign in"), hint));
}

document.body.classList.add("scripted");
request("info").then(
  (me) => new Console(me),
  (error) => (error.status === 401 ? askForKey() : document.body.replaceChildren(el("p.sign-in.complaint", {}, error.message))),
);
