// The table of models. It is drawn from the compact results, which would take megabytes as markup.
{
  const { checks, bases, runs, cells, rows, models, named } = details.models.table;
  const section = document.querySelector("#models");
  const [search, choice] = [section.querySelector("input"), section.querySelector("select")];
  const signs = new Map(details.signs);
  const order = [...signs.keys()];  // From best to worst.
  const worst = (states) => states.reduce((one, other) => (order.indexOf(other) > order.indexOf(one) ? other : one));
  const label = (state) => details.states[state].label;
  const isWrong = (state) => !["pass", "mended", "absent", "not run"].includes(state);

  function rowOf(model, run) {
    const within = (name) => models[name]?.find(([first, last]) => first <= run && run <= last);
    const span = within(model) ?? (named.includes(model) ? undefined : within("*"));
    return span && Object.fromEntries(rows[span[2]].map((cell, index) => [checks[index], cells[cell]]));
  }

  function sign(state) {
    const made = element("i", signs.get(state));
    made.className = details.states[state].style;
    return made;
  }

  // For several checks: the worst bug, or else what generate gave.
  function statesOf(row) {
    if (choice.value) return row[choice.value].slice(0, 2);
    const wrong = details.models.basic.map((check) => row[check][0]).filter(isWrong);
    return [wrong.length ? worst(wrong) : row.greedy[0]];
  }

  function cell(model, run) {
    const row = rowOf(model, run);
    if (!row) return element("td");
    const states = [...new Set(statesOf(row))];
    const button = element("button", ...states.map(sign));
    button.setAttribute("aria-label", `${model} on ${runs[run][0]}: ${states.map(label).join(", through the shims ")}`);
    button.onclick = () => explain(button, model, run, row);
    return element("td", button);
  }

  function explain(button, model, run, row) {
    const [release, platform, code] = runs[run];
    const words = (state, reason) => (reason ? `${label(state)} (${reason})` : label(state));
    const groups = {};
    for (const [check, [stock, shimmed, stockReason, shimmedReason]] of Object.entries(row)) {
      const shims = stock === shimmed && stockReason === shimmedReason ? "" : `; through the shims: ${words(shimmed, shimmedReason)}`;
      (groups[words(stock, stockReason) + shims] ??= []).push(check);
    }
    const device = bases[platform].device === "cpu" ? "" : " --device cuda";
    const stale = code === details.models.code ? "" : ", STALE";
    choose(
      button,
      element("p", element("strong", `${model} on ${release}`), ` (${details.models.platforms[platform]}${stale})`),
      element("p", element("code", `kvcompat models ${release} --model ${details.models.words[model]} --fresh${device}`)),
      element("ul", ...Object.entries(groups).map(([text, names]) =>
        element("li", element("b", names.length === checks.length ? "every check" : names.join(", ")), `: ${text}`))),
    );
  }

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const names = Object.keys(details.models.words).filter((name) => name.toLowerCase().includes(wanted));
    section.querySelector("output").textContent = `${names.length} of ${Object.keys(details.models.words).length} models`;
    section.querySelector("tbody").replaceChildren(...names.map((name) => {
      const heading = element("th", name);
      heading.scope = "row";
      heading.title = name;
      return element("tr", heading, ...details.models.columns.map((run) => cell(name, run)));
    }));
  }

  search.oninput = choice.onchange = draw;
  draw();
}
