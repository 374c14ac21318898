"use strict";
// The inspector. Every text goes into the page through `el`, and so as text.

const UNPRINTABLE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const FINE = ["done", "running", "paused", "unfinished", "skipped", "timed out"];
const BLOCK = 50; // rows of the timeline that are made together
const FEW_BLOCKS = 12;

/** Make an element. `tag` may end in classes, as in "div.bar". Attributes that begin with "on" are listeners. */
function el(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") node.style.cssText = value;
    else if (value != null && value !== false) node.setAttribute(key, value);
  }
  const shown = children.flat().filter((child) => child != null && child !== false && child !== "");
  node.append(...shown.map((child) => (child instanceof Node ? child : String(child).replace(UNPRINTABLE, "\ufffd"))));
  return node;
}

const pill = (status, text = status) => el(`span.pill.is-${status.replace(/\W/g, "")}`, {}, text);

/** A wait is no work, so it gets words in place of a bar. So does a loop of waits. */
const isWait = (row) => (row.kind === "loop" ? row.inside[0] : row).kind === "wait";

function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(1)} s`;
  return seconds >= 0.0005 ? `${Math.round(seconds * 1000)} ms` : "<1 ms";
}

/** Times at round steps, at most `most` of them. */
function ticks(total, most) {
  const power = 10 ** Math.floor(Math.log10(total / most));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => total / size <= most);
  return Array.from({ length: Math.floor(total / step) + 1 }, (_, number) => Number((number * step).toPrecision(3)));
}

/** A loop's calls often differ only at their end, so theirs are cut in the middle. */
function label(row) {
  const letters = [...row.label];
  if (row.kind !== "call" || letters.length < 24) return el("span.text", {}, row.label);
  return el("span.ends", {}, el("span.text", {}, letters.slice(0, -10).join("")), el("span", {}, letters.slice(-10).join("")));
}

function themeSwitch() {
  const style = document.documentElement.style;
  const flip = () => {
    const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
  };
  return el("button", { onclick: flip, title: "Light or dark", "aria-label": "Light or dark" }, "◐");
}

/** A picture that can be dragged and zoomed. */
class Canvas {
  constructor(svg, view, onChoose) {
    Object.assign(this, { svg, view, size: [svg.width.baseVal.value, svg.height.baseVal.value] });
    const button = (text, title, onclick) => el("button", { onclick, title, "aria-label": title }, text);
    const buttons = [button("−", "Zoom out", () => this.zoom(0.8)), button("+", "Zoom in", () => this.zoom(1.25))];
    this.node = el("div.canvas", {}, svg, el("div.zoom", {}, buttons, button("Fit", "Fit", () => this.fit(0))));
    this.node.addEventListener("pointerdown", (event) => this.drag(event, onChoose));
    this.node.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    new ResizeObserver(() => (view.isMoved ? this.place() : this.fit(0.7))).observe(this.node);
  }

  /** Show it whole, unless it would be smaller than `least`. Then show its start. */
  fit(least) {
    const [width, height] = this.size;
    const { clientWidth, clientHeight } = this.node;
    const scale = Math.min(1.1, clientWidth / width, Math.max(least, clientHeight / height));
    const [x, y] = [(clientWidth - width * scale) / 2, Math.max(0, (clientHeight - height * scale) / 2)];
    this.place({ scale, x, y });
  }

  place(changes) {
    const { x, y, scale } = Object.assign(this.view, changes);
    this.svg.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  zoom(factor, atX = this.node.clientWidth / 2, atY = this.node.clientHeight / 2) {
    const { x, y, scale } = this.view;
    const by = Math.min(4, Math.max(0.03, scale * factor)) / scale;
    this.place({ scale: scale * by, x: atX - (atX - x) * by, y: atY - (atY - y) * by, isMoved: true });
  }

  wheel(event) {
    event.preventDefault();
    const box = this.node.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) this.zoom(0.998 ** event.deltaY, event.clientX - box.x, event.clientY - box.y);
    else this.place({ x: this.view.x - event.deltaX, y: this.view.y - event.deltaY, isMoved: true });
  }

  drag(down, onChoose) {
    if (down.target.closest("button")) return;
    const { x, y } = this.view;
    let hasMoved = false;
    this.node.setPointerCapture(down.pointerId);
    this.node.onpointermove = (event) => {
      const [right, lower] = [event.clientX - down.clientX, event.clientY - down.clientY];
      hasMoved ||= Math.hypot(right, lower) > 4;
      if (hasMoved) this.place({ x: x + right, y: y + lower, isMoved: true });
    };
    this.node.onpointerup = this.node.onpointercancel = () => {
      this.node.onpointermove = this.node.onpointerup = this.node.onpointercancel = null;
      const key = down.target.closest("[data-key]")?.dataset.key;
      if (key && !hasMoved) onChoose(key);
    };
  }

  reveal(shape) {
    const [box, own] = [shape.getBoundingClientRect(), this.node.getBoundingClientRect()];
    const shift = (from, size, start, room) => (from < start || from + size > start + room ? start + (room - size) / 2 - from : 0);
    const [right, lower] = [shift(box.x, box.width, own.x, own.width), shift(box.y, box.height, own.y, own.height)];
    if (right || lower) this.place({ x: this.view.x + right, y: this.view.y + lower, isMoved: true });
  }
}

class Inspector {
  /** `onRerun(row, data)` adds a button to the rows that a run can start again from. */
  constructor(host, onRerun) {
    Object.assign(this, { host, onRerun, folds: new Map(), views: new Map(), query: "", chosen: null, tab: null });
    const search = (event) => {
      this.query = event.target.value.trim().toLowerCase();
      this.drawTree();
      this.drawDetails();
    };
    this.head = el("div.head");
    this.tabs = el("div.bar.tabs", { role: "tablist" });
    this.panel = el("div.panel");
    this.found = el("span.quiet", { role: "status" });
    this.tree = el("div.tree", { role: "tree", tabindex: 0, onkeydown: (event) => this.onKey(event) });
    this.details = el("div.details");
    const tools = el(
      "div.bar", {},
      el("input", { type: "search", placeholder: "Search", "aria-label": "Search the run", oninput: search }),
      this.found,
      el("button", { onclick: () => this.foldAll(true) }, "Unfold"),
      el("button", { onclick: () => this.foldAll(false) }, "Fold"),
    );
    const parts = [this.head, el("div.stage", {}, this.tabs, this.panel), el("div.rows", {}, tools, this.tree), this.details];
    host.replaceChildren(el("div.inspector", {}, el("div", {}, parts)));
    new ResizeObserver(() => this.revealChosen()).observe(this.tree); // a notebook's frame has no size at first
  }

  /** Show the run that a report's page holds. Called again as the run goes on, it keeps the reader's place. */
  show(page) {
    this.data = JSON.parse(page.getElementById("data").textContent);
    this.still = page.getElementById("still");
    this.rows = this.data.rows;
    this.rows.forEach((row, number) => (row.number = number));
    this.top = this.data.top.map((number) => this.rows[number]);
    for (const row of this.rows) {
      row.inside = row.inside.map((number) => Object.assign(this.rows[number], { parent: row }));
    }
    for (const row of this.rows.toReversed()) {
      row.isBad = !FINE.includes(row.status);
      row.holdsBad = row.inside.some((inner) => inner.isBad || inner.holdsBad);
      row.critical ||= row.inside.some((inner) => inner.critical);
    }
    this.total = this.rows.reduce((most, row) => Math.max(most, row.end), 0.001);
    this.drawHead();
    this.findTabs();
    const failure = FINE.includes(this.data.status) ? null : this.cause();
    if (!this.hasChosen && failure) return this.choose(failure);
    this.chosen = this.chosen && this.rows[this.chosen.number];
    this.drawStage();
    this.drawTree();
    if (!this.chosen || this.details.dataset.status !== this.chosen.status) this.drawDetails();
  }

  /** The last thing that went wrong, before any that only report it. */
  cause() {
    const isCause = (row) => row.isBad && row.sections.some(([heading]) => heading === "Error");
    const last = this.rows.findLast(isCause);
    return last?.parent?.kind === "node" || !this.rows.some((row) => row.kind === "node" && isCause(row))
      ? last
      : this.rows.findLast((row) => row.kind === "node" && isCause(row));
  }

  drawHead() {
    const text = (selector) => this.still.querySelector(selector)?.textContent;
    const problems = [...this.still.querySelectorAll(".detail")].map((each) => each.textContent).join("\n");
    this.head.replaceChildren(
      el("h1", { title: text("h2") }, text("h2")),
      themeSwitch(),
      el("div", {}, pill(this.data.status), " ", el("span.quiet", {}, `${text(".facts")} · ${duration(this.total)}`)),
      problems ? el(`div.problem.is-${this.data.status}`, {}, problems) : "",
    );
  }

  // The pictures

  findTabs() {
    const sections = [...this.still.querySelectorAll("section")];
    this.allTabs = sections.flatMap((section, figure) => {
      const name = section.querySelector("h3").textContent;
      const code = section.querySelector("table") ? [{ name: name.replace("Plan", "Code"), figure, section, isCode: true }] : [];
      return [{ name, figure, section }, ...code];
    });
    if (this.data.ledger.length) this.allTabs.push({ name: `Ledger (${this.data.ledger.length})`, isLedger: true });
    const isSame = (tab) => tab.figure === this.tab?.figure && tab.isCode === this.tab?.isCode;
    const ownPlan = this.allTabs.findLast((tab) => /^Plan( \d+)?$/.test(tab.name));
    this.tab = (this.hasChosen && this.allTabs.find(isSame)) || ownPlan || this.allTabs[0];
  }

  drawStage() {
    const open = (tab) => () => {
      Object.assign(this, { tab, hasChosen: true });
      this.drawStage();
    };
    const button = (tab) => el("button", { role: "tab", "aria-selected": String(tab === this.tab), onclick: open(tab) }, tab.name);
    this.tabs.replaceChildren(...this.allTabs.map(button));
    const { section, figure, isCode, isLedger } = this.tab;
    const copy = (selector) => [...section.querySelectorAll(selector)].map((node) => document.importNode(node, true));
    this.canvas = null;
    if (isLedger) this.panel.replaceChildren(this.ledger());
    else if (isCode) this.panel.replaceChildren(this.code(copy("table")[0], figure));
    else if (section.querySelector("svg")) {
      if (!this.views.has(figure)) this.views.set(figure, { x: 0, y: 0, scale: 1 });
      this.canvas = new Canvas(copy("svg")[0], this.views.get(figure), (key) => this.chooseNext(figure, key));
      this.panel.replaceChildren(...copy("p.replan").slice(0, 3), this.canvas.node);
      this.views.get(figure).isMoved ? this.canvas.place() : this.canvas.fit(0.7);
    } else this.panel.replaceChildren(el("div.quiet", {}, "For pictures, install the notebook extra."), ...copy("pre"));
    this.markChosen();
  }

  code(table, figure) {
    [...table.rows].forEach((line, index) => {
      line.dataset.key = `line:${index + 1}`;
      line.onclick = () => this.chooseNext(figure, line.dataset.key);
    });
    return table;
  }

  ledger() {
    const line = (write, index) =>
      el(
        "tr", { "data-row": write.row, onclick: () => write.row != null && this.choose(this.rows[write.row]) },
        el("td", {}, index + 1),
        el("td", {}, pill(write.status)),
        el("td", {}, write.call, el("div.quiet", {}, write.result)),
      );
    return el("table", {}, el("tbody", {}, this.data.ledger.map(line)));
  }

  markChosen() {
    let own = this.chosen;
    while (own && !(own.key && own.figure === this.tab.figure)) own = own.parent;
    for (const node of this.panel.querySelectorAll("[data-key], [data-row]")) {
      const isChosen = node.dataset.row ? Number(node.dataset.row) === this.chosen?.number : node.dataset.key === own?.key;
      node.classList.toggle("chosen", isChosen);
    }
    const shape = this.panel.querySelector(".chosen");
    if (shape && this.canvas) this.canvas.reveal(shape);
    else if (shape) scrollWithin(this.panel, shape);
  }

  /** A box may stand for many rows. Each click goes to the next. */
  chooseNext(figure, key) {
    const rows = this.rows.filter((row) => row.figure === figure && row.key === key);
    const line = key.startsWith("line:") ? Number(key.slice(5)) : null;
    const step = this.rows.findLast((row) => row.figure === figure && row.kind === "step" && row.line <= line);
    const row = rows[(rows.indexOf(this.chosen) + 1) % rows.length] ?? (line && step);
    if (row) this.choose(row, this.tab);
  }

  choose(row, tab) {
    Object.assign(this, { chosen: row, hasChosen: true });
    let needsDrawing = this.visible?.includes(row) !== true;
    for (let above = row.parent; above; above = above.parent) {
      needsDrawing ||= !this.isOpen(above);
      this.folds.set(above.number, true);
    }
    const isDrawn = (each) => each && (each.figure === this.tab.figure || isDrawn(each.parent));
    const stays = this.tab.isLedger || (row.figure == null ? isDrawn(row) : row.figure === this.tab.figure);
    let own = row;
    while (own && own.figure == null) own = own.parent;
    const next = tab ?? (stays ? this.tab : this.allTabs.find((each) => each.figure === own?.figure) ?? this.tab);
    if (next !== this.tab || !this.panel.firstChild) {
      this.tab = next;
      this.drawStage();
    } else this.markChosen();
    if (needsDrawing) this.drawTree();
    this.tree.querySelector('[aria-selected="true"]')?.setAttribute("aria-selected", "false");
    const at = this.visible.indexOf(row);
    this.fill(Math.floor(at / BLOCK))?.children[at % BLOCK].setAttribute("aria-selected", "true");
    this.drawDetails();
    this.revealChosen();
  }

  revealChosen() {
    const entry = this.tree.querySelector('[aria-selected="true"]');
    if (entry) scrollWithin(this.tree, entry);
  }

  unchoose() {
    this.chosen = null;
    this.markChosen();
    this.drawTree();
    this.drawDetails();
  }

  // The timeline

  isOpen(row) {
    const byDefault = row.kind !== "loop" && (row.kind === "node" || row.holdsBad || row.kind === "step" || this.rows.length < 60);
    return this.folds.get(row.number) ?? byDefault;
  }

  foldAll(isOpen) {
    for (const row of this.rows) this.folds.set(row.number, isOpen);
    this.drawTree();
  }

  matches(row) {
    const said = (this.data.requests[row.request]?.parts ?? []).map((part) => part.text ?? "");
    row.words ??= [row.label, row.note, row.status, ...row.sections.map(([, text]) => text), ...said].join("\n").toLowerCase();
    return row.words.includes(this.query);
  }

  drawTree() {
    const kept = new Set();
    const hits = this.query ? this.rows.filter((row) => this.matches(row)) : [];
    for (let row of hits) for (; row && !kept.has(row); row = row.parent) kept.add(row);
    this.found.textContent = this.query ? `${hits.length.toLocaleString()} found` : "";
    const entries = [];
    this.visible = [];
    const add = (row, depth) => {
      if (this.query && !kept.has(row)) return;
      const isOpen = Boolean(this.query) || this.isOpen(row);
      this.visible.push(row);
      entries.push(() => this.entry(row, depth, isOpen));
      for (const inner of isOpen ? row.inside : row.inside.filter((each) => each.isBad).slice(0, 3)) add(inner, depth + 1);
    };
    for (const row of this.top) add(row, 0);
    const mark = (at) => el("span", { style: `left:${(100 * at) / this.total}%` }, at >= 1 ? `${at} s` : at ? `${Number((at * 1000).toPrecision(3))} ms` : "0");
    const marks = ticks(this.total, 4).map(mark);
    const axis = el("div.axis", {}, el("span", {}, this.data.hasPauses && " Pauses are cut out"), el("div.track", {}, marks));
    const scrolled = this.tree.scrollTop;
    this.tree.replaceChildren(el("div", {}, axis, this.inBlocks(entries)));
    this.tree.scrollTop = scrolled;
    this.fill(Math.floor(scrolled / this.blocks[0]?.node.offsetHeight) || 0);
  }

  /** A long timeline's blocks stay empty until they come near the view. */
  inBlocks(entries) {
    const fillNear = (changes) => changes.forEach((each) => each.isIntersecting && this.fill(Number(each.target.dataset.block)));
    this.watcher?.disconnect();
    this.watcher = new IntersectionObserver(fillNear, { root: this.tree, rootMargin: "600px" });
    this.blocks = Array.from({ length: Math.ceil(entries.length / BLOCK) }, (_, number) => {
      const own = entries.slice(number * BLOCK, (number + 1) * BLOCK);
      return { entries: own, node: el("div.block", { style: `--entries:${own.length}`, "data-block": number }) };
    });
    this.blocks.forEach(({ node }, number) => (this.blocks.length <= FEW_BLOCKS ? this.fill(number) : this.watcher.observe(node)));
    return this.blocks.map(({ node }) => node);
  }

  fill(number) {
    const { node, entries } = this.blocks[number] ?? {};
    if (node && !node.firstChild) node.append(...entries.map((make) => make()));
    return node;
  }

  entry(row, depth, isOpen) {
    const toggle = (event) => {
      event.stopPropagation();
      this.folds.set(row.number, !isOpen);
      this.drawTree();
    };
    const twist = el("span.twist", row.inside.length ? { onclick: toggle } : {}, row.inside.length ? (isOpen ? "▾" : "▸") : "");
    const status = row.status !== "done" && row.status !== "timed out" && pill(row.status);
    const name = el("span.name", { style: `padding-left:${depth * 12}px`, title: row.label }, twist, label(row), status);
    const place = `left:${(100 * row.start) / this.total}%;width:${(100 * (row.end - row.start)) / this.total}%`;
    const isTimed = row.kind !== "note" && row.status !== "skipped";
    const bar = isTimed && el(row.critical ? "i.critical" : "i", { style: place, title: row.critical && "On the critical path" });
    const timing = isWait(row) ? el("span.waited", { title: row.note }, row.note) : [el("span.track", {}, bar), el("span.took", {}, duration(row.end - row.start))];
    const state = { "aria-selected": String(row === this.chosen), "aria-level": depth + 1, "aria-expanded": row.inside.length > 0 && String(isOpen) };
    return el(
      `div.entry.${row.kind}.${row.isBad ? "bad" : ""}`, { role: "treeitem", ...state, onclick: () => this.choose(row) },
      name, isTimed && timing,
    );
  }

  onKey(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const opens = { ArrowRight: true, ArrowLeft: false }[event.key];
    const row = by ? this.visible[this.visible.indexOf(this.chosen) + by] : opens != null && this.chosen;
    if (!row) return;
    event.preventDefault();
    if (!by) {
      this.folds.set(row.number, opens);
      this.drawTree();
    }
    this.choose(row);
  }

  // What went in and came out

  drawDetails() {
    const row = this.chosen;
    this.details.dataset.status = row?.status;
    this.details.classList.toggle("has-row", Boolean(row));
    this.details.scrollTop = 0;
    if (!row) {
      const answer = this.still.querySelector("div.answer");
      const hint = el("p.quiet", {}, "Click a box or a row to see what went in and came out.");
      const shown = answer ? [el("h2", {}, "Answer"), el("div.markdown", {}, [...document.importNode(answer, true).childNodes])] : [];
      return this.details.replaceChildren(...shown, hint);
    }
    const rerun = row.handle && this.onRerun && el("button", { onclick: () => this.onRerun(row, this.data) }, "Run again from here");
    const place = row.parent?.kind === "loop" && `item ${row.parent.inside.indexOf(row) + 1} of ${row.parent.inside.length}`;
    const facts = [place, row.line && `line ${row.line}`, row.note, row.kind !== "note" && !isWait(row) && duration(row.end - row.start)];
    const link = (inner) => el("button.link", { onclick: () => this.choose(inner) }, inner.label);
    const inside = row.inside.length > 0 && el("details", { open: "" }, el("summary", {}, "Inside"), row.inside.slice(0, 30).map(link));
    const close = el("button", { onclick: () => this.unchoose(), title: "Close", "aria-label": "Close the details" }, "×");
    const parts = [
      el("header", {}, el("h2", { title: row.label }, row.label), pill(row.status), rerun, close),
      el("p.quiet", {}, facts.filter(Boolean).join(" · ")),
      ...row.sections.map(([heading, text]) => this.section(heading, text, true)),
      ...(row.kind === "model" ? this.request(row.request) : [inside]),
    ];
    this.details.replaceChildren(...parts.filter(Boolean));
  }

  section(heading, text, isOpen) {
    const at = this.query ? text.toLowerCase().indexOf(this.query) : -1;
    const end = at + this.query.length;
    const body = at < 0 ? [text] : [text.slice(0, at), el("mark", {}, text.slice(at, end)), text.slice(end)];
    const opens = isOpen || at >= 0;
    const summary = el("summary", {}, heading, !opens && el("span.quiet", {}, text.slice(0, 160)));
    const isError = heading === "Error" || heading === "Why it was rejected";
    return el(isError ? "details.is-error" : "details", { open: opens && "" }, summary, el("pre", {}, body));
  }

  /** A request names stretches of an earlier one, in place of repeating them. */
  request(id) {
    const chain = [];
    for (let each = this.data.requests[id]; each; each = this.data.requests[each.base]) chain.unshift(each);
    if (!chain.length) return [el("p.quiet", {}, "The request and the reply were not kept, or are for reviewers only.")];
    let [messages, tools] = [[], ""];
    for (const each of chain) {
      messages = each.parts.flatMap((part) => (Array.isArray(part) ? messages.slice(...part) : [part]));
      tools = each.tools ?? tools;
    }
    const shown = messages.map(({ role, text }, index) => this.section(role, text, messages.length <= 2 || index === messages.length - 1));
    const { schema } = chain.at(-1);
    return [
      el("details", { open: "" }, el("summary", {}, "Request", el("span.quiet", {}, `${messages.length} ${messages.length === 1 ? "message" : "messages"}`)), shown),
      tools && this.section("Tools", tools, false),
      schema && this.section("Schema of the reply", schema, false),
    ];
  }
}

/** Unlike `scrollIntoView`, this leaves the page and a notebook around it where they are. */
function scrollWithin(pane, node) {
  const [box, own] = [node.getBoundingClientRect(), pane.getBoundingClientRect()];
  if (box.top < own.top + 24 || box.bottom > own.bottom) pane.scrollTop += box.top - own.top - own.height / 2;
}

/** It is called before the page is read, so that the browser never lays out the still report. */
function inspectThisPage() {
  document.body.classList.add("scripted");
  addEventListener("DOMContentLoaded", () => {
    const host = document.body.appendChild(el("div", { style: "height:100%" }));
    try {
      new Inspector(host).show(document);
    } catch (error) {
      // An old browser still gets the report.
      document.body.classList.remove("scripted");
      host.remove();
      throw error;
    }
  });
}
