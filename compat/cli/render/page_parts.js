// What the views are made of. Text only ever becomes a text node, and never markup.
const data = JSON.parse(document.querySelector("#data").textContent);
const { releases } = data;

// Each has a sign as well, so that colour is never the only difference.
const LOOKS = {
  PASS: ["#8fd19a", "\u2713"], FIXED: ["#9ccbf0", "+"], PARTIAL: ["#f2e5a0", "~"], OTHER_BUG: ["#f5c48a", "!"],
  BUG: ["#f08a7a", "\u2717"],
  UPSTREAM_BUG: ["#f08a7a", "\u2717"], FAIL: ["#e0604f", "F"], TIMEOUT: ["#e0604f", "T"], CRASH: ["#e0604f", "C"],
  ABSENT: ["#ececec", "\u2013"], NO_MODEL: ["#ececec", "\u2013"], NOT_RUN: ["#c9c9c9", "\u00b7"],
  UNKNOWN: ["#c9b8e0", "?"], ENVIRONMENT_ERROR: ["#c9b8e0", "?"],
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

const text = (tag, ...children) => element(tag, {}, ...children);
const note = (...children) => element("p", { className: "note" }, ...children);
const list = (items) => text("ul", items.map((item) => text("li", item)));
const section = (title, items) => items.length > 0 && [text("h2", title), list(items)];
const address = (parts) => `#${new URLSearchParams(parts)}`;
const link = (parts, ...children) => element("a", { href: address(parts) }, ...children);
const valueAt = (runs, index) => runs.find(([first, last]) => first <= index && index <= last)[2];
const range = (first, last) => (first === last ? releases[first] : `${releases[first]} to ${releases[last]}`);
const percent = (index) => `${(100 * index) / releases.length}%`;
const capital = (words) => words[0].toUpperCase() + words.slice(1);

function copyable(words) {
  const code = text("code", words);
  const button = element("button", { type: "button", ariaLabel: `Copy ${words}` }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(words);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  };
  return element("div", { className: "copy" }, code, button);
}

function pinWithReasons({ pin, excluded }) {
  const reasons = list(excluded.map(([which, why]) => [text("b", which), `: ${why}`]));
  const why = text("details", text("summary", "Why are other releases excluded?"), reasons, note("Newer minors have not been measured."));
  return [pin ? copyable(pin) : text("p", "No release can be recommended."), excluded.length > 0 && why];
}

// A whole history as one element, for a row of a list.
function bar(runs) {
  const stops = runs.map(([first, last, name]) => `${LOOKS[name][0]} ${percent(first)} ${percent(last + 1)}`);
  return element("span", { className: "bar", style: `background: linear-gradient(to right, ${stops})` });
}

function axis() {
  const step = releases.length / 10;
  const ticks = [];
  releases.forEach((release, index) => {
    const startsAMinor = index === 0 || data.minors.includes(index - 1);
    const hasRoom = !ticks.length || index - ticks.at(-1) >= step;
    if (startsAMinor && hasRoom && releases.length - index >= step) ticks.push(index);
  });
  const labels = ticks.map((index) => element("span", { style: `left: ${percent(index)}` }, releases[index].split(".", 2).join(".")));
  return element("div", { className: "axis", ariaHidden: "true" }, labels);
}

// Each stretch links to its newest release.
function timeline(runs, labelOf, place) {
  const stretches = runs.map(([first, last, name]) => {
    const title = `${range(first, last)}: ${labelOf(name)}`;
    const style = `flex: ${last - first + 1} 0 0; background: ${LOOKS[name][0]}`;
    return element("a", { href: address({ ...place, release: releases[last] }), title, ariaLabel: title, style }, LOOKS[name][1]);
  });
  return [element("div", { className: "history" }, stretches), axis()];
}

function legend(names, labelOf) {
  const sign = (name) => element("span", { className: "sign", style: `background: ${LOOKS[name][0]}` }, LOOKS[name][1]);
  return element("ul", { className: "legend" }, [...new Set(names)].map((name) => text("li", sign(name), labelOf(name))));
}

function releaseChoice(label, chosen, placeOf) {
  const options = releases.toReversed().map((release) => element("option", { selected: release === chosen }, release));
  const select = element("select", { id: label }, !releases.includes(chosen) && element("option", { value: "" }, "Choose"), options);
  select.value = releases.includes(chosen) ? chosen : "";
  select.onchange = () => (location.hash = address(placeOf(select.value)));
  return text("label", `${label} `, select);
}

function panel(title, closed, ...children) {
  return element("aside", { tabIndex: -1, ariaLabel: title }, link(closed, "Close"), text("h2", title), ...children);
}

const letters = (name) => name.toLowerCase().replace(/[^a-z0-9]/g, "");

// Names that the query means or contains come first. If there are none, those that are spelt most like it.
function search(query, names) {
  const own = query.trim().replace(/\/+$/, "").split("/").at(-1).replace(/(?<=\w)(For[A-Z]\w+|LMHeadModel|Model|Config)$/, "");
  const wanted = letters(own.replace(/(?<![a-z0-9])\d+(\.\d+)?(x\d+)?[bm](?![a-z]).*/i, ""));
  const exact = [/ForCausalLM$/.test(query.trim()) && `${wanted}text`, wanted]; // Gemma3ForCausalLM is gemma3_text.
  // In "Qwen2.5" a version follows the type. In "gemma3_t" the query is the start of a longer one.
  const isWithin = (name) => name.length > 2 && wanted.includes(name);
  const hasVersion = (name) => wanted.startsWith(name) && /^\d+$/.test(wanted.slice(name.length));
  const rank = (name) => {
    if (exact.includes(name)) return exact.indexOf(name) - 2;
    if (isWithin(name)) return (hasVersion(name) ? 1 : 3) - name.length / 100;
    return name.startsWith(wanted) ? 2 : name.includes(wanted) ? 4 : Infinity;
  };
  const ranked = (score) => names.map((name) => [score(letters(name)), name]).filter(([found]) => found < Infinity).sort(([a], [b]) => a - b);
  const found = ranked(rank).map(([, name]) => name);
  if (found.length) return { found, isNear: false };
  const pairs = (word) => new Set([...word].map((_, index) => word.slice(index, index + 2)));
  const likeness = (name) => [...pairs(name)].filter((pair) => pairs(wanted).has(pair)).length / Math.max(name.length, wanted.length);
  return { found: ranked((name) => (likeness(name) >= 0.4 ? -likeness(name) : Infinity)).slice(0, 5).map(([, name]) => name), isNear: true };
}

// Only one page of rows exists at a time. The query is kept in the address, so that it can be linked to.
function searchableList({ key, label, placeholder, place, names, row, query }) {
  const PAGE = 30;
  const rows = element("ul", { className: "listing" });
  const count = element("p", { className: "note", role: "status" });
  const more = element("button", { type: "button" }, "Show more");
  const input = element("input", { type: "search", value: query, placeholder, autocomplete: "off" });
  let found = [];
  function showMore() {
    const added = found.slice(rows.children.length, rows.children.length + PAGE).map((name) => text("li", row(name)));
    rows.append(...added);
    more.hidden = rows.children.length === found.length;
    return added;
  }
  function show() {
    const result = search(input.value, names);
    found = result.found;
    count.textContent = !result.isNear ? `${found.length} of ${names.length}` : found.length ? "Nothing matches. Did you mean:" : "Nothing matches.";
    rows.replaceChildren();
    showMore();
  }
  more.onclick = () => showMore()[0].firstChild.focus();
  input.oninput = () => {
    history.replaceState(null, "", address({ ...place, q: input.value }));
    show();
  };
  input.onkeydown = (event) => event.key === "Enter" && rows.querySelector("a")?.click();
  show();
  return [text("label", label, input), count, key, element("div", { className: "scale" }, axis()), rows, more];
}
