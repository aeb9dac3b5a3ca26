// The views. The address says which one is shown, so each can be linked to.
const statusLabel = (name) => data.statuses[name];
const stateLabel = (name) => data.states[name].label;
const modelNames = Object.keys(data.models);
const featureNames = Object.keys(data.features);

function modelsView(asked) {
  const row = (name) => link({ model: name }, text("span", name), bar(data.models[name].statuses));
  return [
    text("h1", "Which releases run your model correctly?"),
    searchableList({
      key: legend(Object.keys(data.statuses), statusLabel),
      label: "Search models", placeholder: "Gemma 3, Qwen/Qwen2.5-7B or LlamaForCausalLM",
      place: { view: "models" }, names: modelNames, row, query: asked.q ?? "",
    }),
    note("A name on the Hub only suggests a type. The model_type in its config.json decides, and a checkpoint's settings may need a newer release."),
  ];
}

// Give each use of the model with its results on a release: two states, and their reasons.
const resultsOf = (model, index) => data.rows[valueAt(model.rows, index)].map((number, check) => [data.uses[check], ...data.results[number]]);

function resultText([, stock, shimmed, stockReason, shimmedReason]) {
  const words = (value, reason) => Object.values(data.states).find((state) => state.value === value).label + (reason ? ` (${reason})` : "");
  const isAlike = stock === shimmed && stockReason === shimmedReason;
  return words(stock, stockReason) + (isAlike ? "" : `; through the shims: ${words(shimmed, shimmedReason)}`);
}

function modelPanel(name, index) {
  const model = data.models[name];
  const order = Object.values(data.states).map((state) => state.value);
  const severity = ([, stock]) => (["absent", "not run"].includes(stock) ? 0.5 : order.indexOf(stock));
  const groups = new Map(); // Map.groupBy needs Safari 17.4.
  for (const result of resultsOf(model, index).sort((a, b) => severity(b) - severity(a))) {
    groups.set(resultText(result), [...(groups.get(resultText(result)) ?? []), result]);
  }
  const lines = [...groups].map(([result, own]) => [text("b", capital(result)), `: ${own.length === data.uses.length ? "every check" : own.map(([use]) => use).join("; ")}`]);
  const command = model.command.replace("{release}", releases[index]) + (model.onGpu.includes(index) ? " --device cuda" : "");
  const title = `${name} on ${releases[index]}: ${statusLabel(valueAt(model.statuses, index))}`;
  return panel(title, { model: name }, list(lines), text("p", "To measure it again:"), copyable(command));
}

function modelView({ model: name, release }) {
  const model = data.models[name];
  const kin = modelNames.filter((other) => other !== name && other.startsWith(name));
  const marks = model.changes.map(([, after, title]) => element("span", { title, style: `left: ${percent(after)}` }, "\u25bc"));
  const [pinned, others, ofVariants] = model.bugs.map((group) => group.map(([which, what]) => [text("b", which), `: ${what}`]));
  return [
    text("h1", name),
    model.stale && text("p", `The results on ${model.stale} are stale: kvcompat has changed since.`),
    text("h2", "Pin"),
    pinWithReasons(model),
    note(
      `This is for checkpoints whose config.json has the model_type ${name}, which their names do not always tell. Other settings than the defaults may need a newer release. `,
      kin.length > 0 && ["Similar types:", kin.map((other) => [" ", link({ model: other }, other)])],
    ),
    text("h2", "History"),
    marks.length > 0 && element("div", { className: "marks", ariaHidden: "true" }, marks),
    timeline(model.statuses, statusLabel, { model: name }),
    legend(model.statuses.map((run) => run[2]), statusLabel),
    marks.length > 0 && note("\u25bc marks a release on which the logits changed."),
    releaseChoice("Results on release", release, (chosen) => ({ model: name, release: chosen })),
    releases.includes(release) && modelPanel(name, releases.indexOf(release)),
    section("Bugs that narrow the pin", pinned),
    section("Changes of logits", model.changes.map(([before, after, what]) => link({ old: releases[before], new: releases[after] }, what))),
    section("Other bugs", others),
    section("Bugs with other settings than the defaults", ofVariants),
    note(`${data.ordinaryUse} Measured on a tiny model with the type's default settings, on ${data.modelPlatforms.join("; ")}.`),
  ];
}

function featuresView(asked) {
  const row = (name) => link({ feature: name }, text("span", name), bar(data.combined[name]));
  const pins = data.pins.map((pin) => [text("h2", pin.title), note(`It needs: ${pin.needs.join(", ")}.`), pinWithReasons(pin)]);
  return [
    text("h1", "Which releases support each cache feature?"),
    pins,
    data.whyNoPins && text("p", `No pin: ${data.whyNoPins}`),
    !featureNames.length && [text("p", "Nothing has been measured yet. Run:"), copyable("kvcompat run --write")],
    text("h2", "Features"),
    searchableList({
      key: legend(Object.values(data.combined).flat().map((run) => run[2]), stateLabel),
      label: "Search features", placeholder: "quantized", place: { view: "features" }, names: featureNames, row, query: asked.q ?? "",
    }),
  ];
}

function featureView({ feature: name, release, platform: chosen = "0" }) {
  const index = releases.indexOf(release);
  const onPlatform = (platform, number) => {
    const [runs, place] = [platform.states[name], { feature: name, platform: number }];
    const bugs = platform.bugs.filter(([feature, members]) => feature === name && members.includes(index));
    const lines = bugs.map(([, , bug, reason, shimmed]) => [text("b", bug), `: ${reason} Through the shims: ${stateLabel(shimmed)}.`]);
    return [
      text("h2", platform.title),
      timeline(runs, stateLabel, place),
      legend(runs.map((run) => run[2]), stateLabel),
      releaseChoice(number ? `Result on release (platform ${number + 1})` : "Result on release", String(number) === chosen && release, (own) => ({ ...place, release: own })),
      index >= 0 && String(number) === chosen && panel(
        `${name} on ${release}: ${stateLabel(valueAt(runs, index))}`,
        { feature: name },
        text("p", data.states[valueAt(runs, index)].meaning),
        list(lines),
        text("p", "To measure it again:"),
        copyable(platform.command.replace("{release}", release).replace("{name}", name)),
        note(`Add --torch-from to choose this Python and torch${release === "main" ? ", and --main to choose the revision" : ""}.`),
      ),
    ];
  };
  return [
    text("h1", name),
    data.features[name] && text("p", `What the tests require: ${data.features[name]}`),
    data.platforms.map((platform, number) => platform.states[name] && onPlatform(platform, number)),
  ];
}

function compareView(asked) {
  const chosen = { old: asked.old ?? releases[data.minors.at(-2) ?? 0], new: asked.new ?? releases.at(-1) };
  const [old, now] = [chosen.old, chosen.new].map((release) => releases.indexOf(release));
  const choices = [["From", "old"], ["To", "new"]].map(([label, key]) => releaseChoice(label, chosen[key], (release) => ({ ...chosen, [key]: release })));
  const lacking = Object.values(chosen).filter((release) => !releases.includes(release));
  const why = (release) => text("p", `${release} ${data.yanked.includes(release) ? "was yanked from PyPI, and has" : "has"} no results.`);
  if (lacking.length) return [text("h1", "Compare two releases"), choices, lacking.filter(Boolean).map(why)];
  const differing = (names, runsOf, labelOf, key) => names
    .map((name) => [name, valueAt(runsOf(name), old), valueAt(runsOf(name), now)])
    .filter(([, before, after]) => before !== after && before !== "NO_MODEL" && after !== "NO_MODEL")
    .map(([name, before, after]) => [link({ [key]: name, release: chosen.new }, name), `: ${labelOf(before)} \u2192 ${labelOf(after)}`]);
  const isAbsent = (name, index) => valueAt(data.models[name].statuses, index) === "NO_MODEL";
  const isBetween = ([, after]) => Math.min(old, now) < after && after <= Math.max(old, now);
  const changed = modelNames
    .map((name) => [name, data.models[name].changes.filter(isBetween).map((change) => change[2])])
    .filter(([, changes]) => changes.length)
    .map(([name, changes]) => [link({ model: name }, name), `: ${changes.join("; ")}`]);
  const sections = [
    section("Cache features", differing(featureNames, (name) => data.combined[name], stateLabel, "feature")),
    section("Models that both releases have", differing(modelNames, (name) => data.models[name].statuses, statusLabel, "model")),
    section("Models that only the first has", modelNames.filter((name) => !isAbsent(name, old) && isAbsent(name, now)).map((name) => link({ model: name }, name))),
    section("Changes of logits on the way, some of which undo others", changed),
  ];
  return [text("h1", `From ${chosen.old} to ${chosen.new}`), choices, sections, !sections.some(Boolean) && text("p", "No difference was measured.")];
}

function draw(event) {
  const asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const isModel = Object.hasOwn(data.models, asked.model);
  const isFeature = Object.hasOwn(data.features, asked.feature);
  const isComparison = asked.view === "compare" || "old" in asked || "new" in asked;
  const tab = isComparison ? "compare" : "feature" in asked || asked.view === "features" || !modelNames.length ? "features" : "models";
  const views = { models: isModel ? modelView : modelsView, features: isFeature ? featureView : featuresView, compare: compareView };
  const tabs = { models: "Models", features: "Cache features", compare: "Compare releases" };
  const shown = Object.keys(tabs).filter((view) => view !== "models" || modelNames.length);
  document.querySelector("nav").replaceChildren(...shown.map((view) => Object.assign(link({ view }, tabs[view]), { ariaCurrent: view === tab ? "page" : null })));

  const [main, focused] = [document.querySelector("main"), document.activeElement.id];
  const titleBefore = main.querySelector("h1")?.textContent;
  main.replaceChildren(element("div", {}, views[tab]({ q: asked.model ?? asked.feature, ...asked })));
  const heading = Object.assign(main.querySelector("h1"), { tabIndex: -1 });
  document.title = `${heading.textContent} - Which transformers can I use?`;
  // A keyboard user stays on a list that they are choosing from, and otherwise goes to what is new.
  const target = (focused && document.getElementById(focused)) || main.querySelector("aside") || (event && heading);
  if (event && target === heading && heading.textContent !== titleBefore) scrollTo(0, 0);
  target?.focus({ preventScroll: target === heading });
}

addEventListener("hashchange", draw);
addEventListener("keydown", (event) => event.key === "Escape" && document.querySelector("aside > a")?.click());
draw();
