// Names, labels and errors come from model files, so they reach the page only as text nodes.
// Paths are relative, so that the page also works behind a proxy's prefix.
"use strict";

const POLL_MS = 1000, PATIENCE_MS = 10000, HISTORY = 120;
const COLOURS = ["#2f6fe4", "#e0782a", "#1f9d6b", "#b455c9", "#d6455d", "#13a0b8", "#9a8420",
                 "#7b6cf0", "#8a6552", "#6aa326", "#d95fa3", "#738096"];

const samples = new Map(); // by model's path, oldest first
const colours = new Map(); // by algorithm
let token = sessionStorage.getItem("token");
let status = null, chosenPath = null, timer = 0;
let drawnModels = "", drawnPlan = "", drawnRaces = "", photographs = 0;

const byId = id => document.getElementById(id);
const say = (id, text) => { byId(id).textContent = text; };

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function warn(id, text) {
  say(id, text ?? "");
  byId(id).hidden = !text;
}

function digits(value) {
  return value.toLocaleString("en-US", value < 1000 ? {maximumSignificantDigits: 3}
                                                    : {maximumFractionDigits: 0});
}

function scaled(value, step, units) {
  if (value === undefined) return "–";
  let unit = 0;
  for (; value >= step && unit + 1 < units.length; unit++) value /= step;
  return `${digits(value)} ${units[unit]}`;
}

const time = us => scaled(us, 1000, ["µs", "ms", "s"]);
const size = bytes => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);

function bar(label, value, share) {
  const fill = element("i", "");
  fill.style.width = `${100 * (share || 0)}%`;
  const heading = element("div", "heading", element("span", "", ...label), element("span", "", value));
  return element("div", "bar", heading, fill);
}

function painted(node, algorithm) {
  if (!colours.has(algorithm)) colours.set(algorithm, COLOURS[colours.size % COLOURS.length]);
  node.style.setProperty("--colour", colours.get(algorithm));
  return node;
}

async function ask(path, options = {signal: AbortSignal.timeout(PATIENCE_MS)}) {
  // A header holds bytes, and the token file's are UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  // Another site cannot send X-Convd-Page, so it shows that the call is the page's own where a
  // proxy has rewritten Host.
  const headers = {"X-Convd-Page": "1", ...token && {Authorization: `Bearer ${bytes}`}};
  const reply = await fetch(path, {...options, headers, cache: "no-store"});
  // convd writes NaN and Infinity as bare words, which JSON.parse refuses.
  const text = (await reply.text()).replace(/"(?:[^"\\]|\\.)*"|NaN|-?Infinity/g,
                                            word => word[0] === '"' ? word : "null");
  if (reply.ok) return JSON.parse(text);
  const cause = text.startsWith("{") ? JSON.parse(text).error : `status ${reply.status}`;
  throw Object.assign(new Error(cause), {status: reply.status});
}

const modelPath = model => `v2/models/${encodeURIComponent(model.name)}/versions/${model.version}`;
// A reload may have replaced the chosen version by another.
const chosenModel = () => status.models.find(model => modelPath(model) === chosenPath) ??
  status.models.find(model => chosenPath?.startsWith(modelPath({...model, version: ""}))) ?? status.models[0];

function stateOf(model) {
  return model.state === "loading" && status.tuning?.model === model.name ? "tuning" : model.state;
}

function showState(state) {
  say("state", state);
  byId("state").className = `pill ${state}`;
}

function drawServer() {
  say("version", status.version);
  say("devices", status.devices.map(device => [
    `${device.device}: ${device.name}`,
    "utilization" in device && `${Math.round(100 * device.utilization)}% busy`,
    "memory_used_bytes" in device &&
      `${size(device.memory_used_bytes)} of ${size(device.memory_capacity_bytes)}`,
  ].filter(Boolean).join(", ")).concat(status.model_memory ?
    `weights: ${size(status.model_memory.used_bytes)} of ${size(status.model_memory.capacity_bytes)}` : [])
    .join(" · "));
  showState(status.state);
  warn("trouble", status.fault);

  const tuning = status.tuning;
  byId("tuning").hidden = !tuning;
  if (!tuning) return;
  say("tuning-title", `Tuning ${tuning.model}`);
  byId("tuning-bar").value = tuning.share_done ?? 0;
  const left = "seconds_left" in tuning ? `, about ${scaled(tuning.seconds_left, 60, ["s", "min"])} left` : "";
  say("tuning-text", `${tuning.problems_done} of ${tuning.problems} problems raced${left}`);
}

// Only after a change, since new buttons would lose the keyboard's focus.
function drawModels(chosen) {
  const wanted = JSON.stringify(status.models.map(m => [m.name, m.version, stateOf(m)]));
  if (wanted !== drawnModels) {
    drawnModels = wanted;
    byId("models").replaceChildren(...status.models.map(model => {
      const button = element("button", "", element("b", "", model.name),
                             element("span", "note", `v${model.version}`),
                             element("span", `pill ${stateOf(model)}`, stateOf(model)));
      button.onclick = () => { chosenPath = modelPath(model); draw(); };
      return button;
    }));
  }
  status.models.forEach((model, i) =>
    byId("models").children[i].setAttribute("aria-pressed", model === chosen));
}

function remember(model) {
  const history = samples.get(modelPath(model)) ?? [], last = history.at(-1), at = performance.now();
  // A counter falls when the model is reloaded or the server restarts.
  const pace = key => last && model[key] >= last[key] ? (model[key] - last[key]) / (at - last.at) * 1e3
                                                     : undefined;
  history.push({...model, at, rate: pace("answered"), rowRate: pace("rows")});
  samples.set(modelPath(model), history.slice(-HISTORY));
}

function drawLine(id, values) {
  const top = Math.max(...values.map(value => value ?? 0)) || 1;
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("d", values.map((value, i) => value === undefined ? "" :
    `${values[i - 1] === undefined ? "M" : "L"}${i},${1 - 0.9 * value / top}`).join(""));
  byId(id).setAttribute("viewBox", `0 0 ${Math.max(values.length - 1, 10)} 1`);
  byId(id).setAttribute("preserveAspectRatio", "none");
  byId(id).replaceChildren(path);
}

function drawTraffic(model) {
  const history = samples.get(modelPath(model)), now = history.at(-1);
  const count = value => value === undefined ? "–" : digits(value);
  say("rate", count(now.rate));
  say("rate-note", `${count(now.rowRate)} rows a second`);
  say("p50", time(model.p50_ms && model.p50_ms * 1e3));
  say("p99", time(model.p99_ms && model.p99_ms * 1e3));
  say("queue", count(model.queue_rows));
  say("queue-note", `${count(model.answered)} answered, ${count(model.unanswered)} refused or failed` +
                    (model.loads ? `; ${count(model.loads)} loads, ${count(model.evictions)} evictions` : ""));
  for (const [id, key] of [["rate", "rate"], ["p50", "p50_ms"], ["p99", "p99_ms"], ["queue", "queue_rows"]])
    drawLine(`${id}-line`, history.map(sample => sample[key]));
}

function drawPlan(model) {
  const parts = Object.entries(model.memory_bytes);
  const total = parts.reduce((sum, [, bytes]) => sum + bytes, 0);
  say("memory-total", size(total));
  byId("memory").replaceChildren(...parts.filter(([, bytes]) => bytes > 0).map(([purpose, bytes]) =>
    bar([purpose === "pinned" ? "pinned, on the host" : purpose], size(bytes), bytes / total)));
  const facts = [["Hash", model.plan_hash], ["From", model.source], ["Precision", model.precision],
                 ["Server's races", digits(status.races)], ["Server's cache hits", digits(status.cache_hits)]];
  byId("plan").replaceChildren(...facts.flatMap(([name, value]) =>
    [element("dt", "", name), element("dd", "", value)]));
}

// The winner, and then the best of each other algorithm.
function field(layer) {
  const own = layer.raced.find(entry => entry.algorithm === layer.algorithm);
  const rivals = layer.raced.filter(entry => entry !== own);
  rivals.sort((a, b) => (a.us ?? Infinity) - (b.us ?? Infinity) || 0);
  return [{algorithm: layer.algorithm, config: layer.config, us: layer.us, outcome: "winner"}, ...rivals];
}

// A logarithmic axis over whole powers of ten.
function timeAxis(times) {
  const low = Math.floor(Math.log10(times.reduce((a, b) => Math.min(a, b), Infinity)));
  const high = Math.floor(Math.log10(times.reduce((a, b) => Math.max(a, b), 0))) + 1;
  return {
    ticks: times.length ? Array.from({length: high - low + 1}, (_, i) => 10 ** (low + i)) : [],
    place(node, us) {
      node.style.left = `${100 * (Math.log10(us) - low) / (high - low)}%`;
      return node;
    },
  };
}

function layerRow(layer, axis) {
  const entries = field(layer), timed = entries.filter(entry => entry.us);
  const slowest = Math.max(...timed.map(entry => entry.us));
  const dots = timed.map(entry => {
    const dot = element("i", entry.outcome === "winner" ? "dot winner" : "dot");
    dot.title = `${entry.algorithm}: ${time(entry.us)}`;
    return painted(axis.place(dot, entry.us), entry.algorithm);
  });
  const summary = element("summary", "layer",
    element("span", "", element("b", "", layer.layer), element("span", "note", layer.shape)),
    element("span", "track", ...axis.ticks.map(us => axis.place(element("i", "tick"), us)), ...dots),
    element("span", "verdict", element("b", "", time(layer.us)), element("span", "note", layer.algorithm)));
  const bars = entries.map(entry => {
    const remark = [entry.config, entry.outcome !== "ok" && entry.outcome].filter(Boolean).join(" · ");
    const label = [`${entry.algorithm} `, element("span", "note", remark)];
    return painted(bar(label, time(entry.us), entry.us / slowest), entry.algorithm);
  });
  return element("details", "", summary,
                 element("div", "", element("p", "note", `${layer.layer}: ${layer.shape}`), ...bars));
}

function drawRaces(races) {
  const entries = races.layers.flatMap(field);
  const axis = timeAxis(entries.map(entry => entry.us).filter(Boolean));
  const names = [...new Set(entries.map(entry => entry.algorithm))];
  const wins = name => races.layers.filter(layer => layer.algorithm === name).length;
  names.sort((a, b) => wins(b) - wins(a));
  byId("algorithms").replaceChildren(...names.map(name =>
    painted(element("li", "", `${name} `, element("span", "note", `wins ${wins(name)}`)), name)));
  say("races-note", [
    races.source === "heuristic" ? "Layers without a time were not raced: the cost model chose them."
                                 : "Each algorithm's best time. The winner is filled; open a layer for more.",
    races.network_us && `The whole network took ${time(races.network_us)}.`,
  ].filter(Boolean).join(" "));
  const scale = axis.ticks.map(us => axis.place(element("span", "note", time(us)), us));
  byId("layers").replaceChildren(element("div", "axis", element("div", "track", ...scale)));
  for (const layer of races.layers) byId("layers").append(layerRow(layer, axis));
}

async function fetchRaces(model) {
  const path = `${modelPath(model)}/races?batch=${byId("batch").value}&shape=${byId("shape").value || 0}`;
  const wanted = drawnPlan + path;
  if (wanted === drawnRaces) return;
  drawnRaces = wanted;
  try {
    const races = await ask(path);
    if (wanted === drawnRaces) drawRaces(races);
  } catch (error) {
    if (wanted !== drawnRaces) return;
    drawnRaces = ""; // the next poll tries again
    say("races-note", `Not yet: ${error.message}.`);
  }
}

function describeSizes({max_input_shape: limit, untuned_sizes: sizes}) {
  if (!limit) return "";
  const commonest = sizes.map(size => `${size.input_shape} (${size.requests})`).join(", ");
  return `Requests choose their sizes, up to ${limit}.` +
         (commonest && ` The commonest that are not tuned: ${commonest}.`);
}

function draw() {
  const model = chosenModel();
  drawServer();
  drawModels(model);
  if (!model) return;
  drawTraffic(model);
  warn("reload-failure", model.reason ? `It cannot be loaded: ${model.reason}` :
       model.reload_failure && `The last reload failed: ${model.reload_failure}`);
  for (const part of document.querySelectorAll(".when-ready")) part.hidden = model.state !== "ready";
  if (model.state !== "ready") return;
  say("sizes-note", describeSizes(model));
  const plan = JSON.stringify([model.name, model.version, model.plan_hash, model.source, status.races]);
  if (plan !== drawnPlan) {
    drawnPlan = plan;
    photographs++;
    drawPlan(model);
    byId("batch").replaceChildren(...model.batches.map(batch => new Option(batch)));
    byId("shape").replaceChildren(...model.input_shapes.map((name, i) => new Option(name, i)));
    byId("shape").hidden = model.input_shapes.length === 0;
    for (const id of ["answer", "algorithms", "layers"]) byId(id).replaceChildren();
    byId("preview").hidden = true;
  }
  fetchRaces(model);
}

function answerOf(reply) {
  if (reply.predictions)
    return reply.predictions[0].map(({label, probability}) =>
      bar([label], probability === null ? "NaN" : `${(100 * probability).toFixed(1)}%`, probability));
  return reply.outputs.map(({name, shape, data}) => element("p", "",
    element("b", "", name), ` [${shape.join(", ")}]: `,
    data.slice(0, 6).map(value => value === null ? "not finite" : digits(value)).join(", "),
    data.length > 6 ? ", …" : ""));
}

async function predict(file) {
  if (!file || !status) return;
  const turn = ++photographs, preview = byId("preview"), began = performance.now();
  URL.revokeObjectURL(preview.src);
  preview.src = URL.createObjectURL(file);
  byId("answer").replaceChildren(element("p", "note", "Asking…"));
  let nodes;
  try {
    nodes = answerOf(await ask(`${modelPath(chosenModel())}/predict`, {method: "POST", body: file}));
    nodes.push(element("p", "note", `${time((performance.now() - began) * 1e3)}, with the upload`));
  } catch (error) {
    nodes = [element("p", "trouble", error.message)];
  }
  if (turn === photographs) byId("answer").replaceChildren(...nodes);
}

// It stops at a 401, since each one counts in the server's metrics.
async function poll() {
  let failure = null;
  try {
    status = await ask("status");
  } catch (error) {
    failure = error;
  }
  const locked = failure?.status === 401;
  byId("login").hidden = !locked;
  byId("main").hidden = locked || !status;
  byId("main").classList.toggle("stale", failure !== null);
  clearTimeout(timer);
  if (locked) {
    showState("locked");
    warn("trouble", token && "The server does not accept that token.");
    byId("token").focus();
    return;
  }
  timer = setTimeout(poll, POLL_MS);
  if (failure) {
    showState("unreachable");
    warn("trouble", `The server does not answer: ${failure.message}`);
    return;
  }
  status.models.forEach(remember);
  draw();
}

byId("login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.setItem("token", token = byId("token").value.trim());
  event.target.reset();
  poll();
};
byId("batch").onchange = byId("shape").onchange = draw;
byId("preview").onload = byId("preview").onerror = event => { event.target.hidden = event.type === "error"; };
byId("photograph").onchange = event => {
  predict(event.target.files[0]);
  event.target.value = "";
};
// A file may be dropped anywhere; the browser would otherwise leave the page to show it.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, event => {
    event.preventDefault();
    byId("drop").classList.toggle("armed", type === "dragover");
    if (type === "drop") predict(event.dataTransfer.files[0]);
  });
}
poll();
